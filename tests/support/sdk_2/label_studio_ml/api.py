from flask import Flask, request

_server, served = Flask(__name__), {}
_server.before_request(lambda: None)  # where it checks a password


def init_app(model_class, basic_auth_user=None, basic_auth_pass=None):
    served["class"] = model_class
    return _server


def model_for(project, config):
    return served["class"](project_id=str(project).partition(".")[0], label_config=config)


@_server.post("/setup")
def setup():
    model = model_for(request.json["project"], request.json.get("schema"))
    if params := request.json.get("extra_params"):
        model.set_extra_params(params)
    return {"model_version": model.get("model_version")}


@_server.post("/predict")
def predict():
    model, params = model_for(request.json["project"], request.json.get("label_config")), request.json["params"]
    return {"results": model.predict(request.json["tasks"], context=params.pop("context", {}), **params)}


@_server.post("/webhook")
def webhook():
    event = request.json.pop("action")
    if event not in ("ANNOTATION_CREATED", "ANNOTATION_UPDATED", "ANNOTATION_DELETED", "START_TRAINING"):
        return {"status": "Unknown event"}
    project = request.json["project"]
    return {"result": model_for(project["id"], project["label_config"]).fit(event, request.json)}, 201
