"""Login links for the dashboard. A link's token says who holds it, and is signed with a key in the data folder.

Label Studio never gets that key. The secret that `rsel connect` installs there would not do: members can read it.
"""

import base64
import hmac
from pathlib import Path

from rsel_backend.service.settings import generated_secret

# A link's holder is the email address of a Label Studio user, or this for the user whose API token we hold.
OWNER = "owner"


class Links:
    def __init__(self, data_dir: Path) -> None:
        self._key_file = data_dir / "link-key.txt"

    def token(self, holder: str = OWNER) -> str:
        return f"{_encoded(holder.encode())}.{self._signature(f'link {holder}')}"

    def link(self, page: str, holder: str = OWNER) -> str:
        """The token is in the fragment, which a browser sends to no server and leaves out of a Referer."""
        return f"{page}#token={self.token(holder)}"

    def holder(self, token: str) -> str | None:
        """Return who holds the token, or None if this backend did not sign it."""
        try:
            claimed = base64.urlsafe_b64decode(token.partition(".")[0] + "==").decode()
            return claimed if hmac.compare_digest(token.encode(), self.token(claimed).encode()) else None
        except ValueError:
            return None

    def cookie_name(self, host: str) -> str:
        """A browser shares cookies between the ports of a machine, so each backend needs a name of its own."""
        return f"rsel-{self._signature(f'cookie {host}')[:12]}"

    def revoke_all(self) -> None:
        self._key_file.unlink(missing_ok=True)

    def _signature(self, text: str) -> str:
        # The key is read each time, so that a running backend notices `revoke_all` at once.
        return _encoded(hmac.digest(generated_secret(self._key_file).encode(), text.encode(), "sha256")[:18])


def _encoded(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")
