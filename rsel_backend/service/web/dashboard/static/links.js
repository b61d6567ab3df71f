// The owner's button that makes a personal link for each other user of Label Studio.
import { address, byId, el, fill, get, post, reason } from "./page.js";

const line = ({ name, token }) => el("p", {}, el("label", {}, name, el("input", {
  readonly: "", value: `${address("")}#token=${token}`, style: "width: 100%", onfocus: (event) => event.target.select(),
})));

async function show() {
  const lines = await post("../links").then((made) => made.map(line), (error) => [el("p", { role: "alert" }, reason(error))]);
  fill("links", [el("div", {}, el("h2", {}, "Personal links"),
    el("p", {}, lines.length ? "Send each person their own link. Their sheets are then saved in their name."
      : "Label Studio has no other user. Invite people from its Organization page first."),
    lines, el("div", { class: "row" }, el("button", { onclick: () => byId("links").close() }, "Close")))]);
  byId("links").showModal();
}

byId("share").addEventListener("click", show);
get("../me").then((me) => (byId("share").hidden = !me.is_owner), () => {});
