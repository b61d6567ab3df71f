"""Exchange a link's token for a cookie, say who is logged in, and make personal links and invitations."""

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from pydantic import BaseModel, Field

from rsel_backend.service.links import OWNER, Links
from rsel_backend.service.web.guard import HOW_TO_LOG_IN, LinkHolder, OwnerLink, PageToken
from rsel_backend.service.web.responses import Json
from rsel_backend.studio.client import StudioClient
from rsel_backend.studio.verdicts import Person, find_person, invitation_path, list_people, token_owner

COOKIE_SECONDS = 365 * 24 * 3600


class Login(BaseModel):
    token: str = Field(max_length=1_000)


class Colleague(BaseModel):
    email: str = Field(max_length=254, pattern=r"^[^@\s]+@[^@\s]+$")


class People:
    """Finds the Label Studio user who holds a link."""

    def __init__(self, client: StudioClient) -> None:
        self._client = client
        self._known: dict[str, Person] = {}

    def current(self, holder: str) -> Person:
        """Asks Label Studio, so that someone who has left it gets no more sheets."""
        person = token_owner(self._client) if holder == OWNER else find_person(self._client, holder)
        self._known[holder] = person
        return person

    def last_known(self, holder: str) -> Person:
        """Use the last answer if there is one, so that a sheet can be confirmed while Label Studio is down."""
        return self._known.get(holder) or self.current(holder)


def login(links: Links, client: StudioClient, people: People, token: PageToken, studio_url: str) -> APIRouter:
    router = APIRouter()

    @router.post("/login")
    def post_login(body: Login, request: Request, response: Response) -> None:
        if links.holder(body.token) is None:
            raise HTTPException(403, f"This link is incomplete, revoked, or from another backend. {HOW_TO_LOG_IN}")
        response.set_cookie(
            links.cookie_name(request.headers.get("host", "")),
            body.token,
            max_age=COOKIE_SECONDS,
            secure=request.headers.get("origin", "").startswith("https:"),
            httponly=True,
            samesite="lax",
        )

    @router.get("/token")
    def get_token() -> str:
        return token.value

    @router.get("/me")
    def get_me(holder: LinkHolder) -> Json:
        person = people.last_known(holder)
        return {"id": person.id, "name": person.name, "is_owner": holder == OWNER}

    @router.post("/links", dependencies=[Depends(token)])
    def post_links(holder: OwnerLink) -> list[Json]:
        owner = people.current(holder)
        others = [each for each in list_people(client) if each.id != owner.id]
        return [{"name": each.name, "token": links.token(each.email)} for each in others]

    @router.post("/invitations", dependencies=[Depends(token)])
    def post_invitation(body: Colleague, _: OwnerLink) -> Json:
        """A personal link names an address, so it can be made now, and works once that address has signed up."""
        email = body.email.lower()
        is_member = any(each.email.lower() == email for each in list_people(client))
        sign_up = None if is_member else studio_url + invitation_path(client)
        return {"email": email, "sign_up": sign_up, "token": links.token(email)}

    return router
