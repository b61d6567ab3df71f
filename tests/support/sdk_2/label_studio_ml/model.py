STORED = {}


class LabelStudioMLBase:
    def __init__(self, project_id=None, label_config=None):
        self.project_id = project_id or ""
        if not self.model_version:
            self.set("model_version", "0.0.1")

    @property
    def model_version(self):
        """It has no setter."""
        return self.get("model_version")

    def get(self, key):
        return STORED.get((self.project_id, key))

    def set(self, key, value):
        if not isinstance(value, str):
            raise ValueError("only strings can be stored")
        STORED[self.project_id, key] = value

    def set_extra_params(self, extra_params):
        self.set("extra_params", extra_params)
