// The owner's button that makes a personal link for each other user of Label Studio.
import { dialogHeading, openDialog } from "./dialog.js";
import { address, byId, el, get, post, reason } from "./page.js";

const line = ({ name, token }) => el("p", {}, el("label", {}, name, el("input", {
  readonly: "", value: `${address("")}#token=${token}`, style: "width: 100%", onfocus: (event) => event.target.select(),
})));

byId("share").addEventListener("click", async () => {
  const lines = await post("../links").then((made) => made.map(line), (error) => [el("p", { role: "alert" }, reason(error))]);
  if (document.querySelector("dialog[open]")) return;  // after a double click
  openDialog("Personal links", dialogHeading("Personal links"),
    el("p", {}, lines.length ? "Send each person their own link. Their sheets are then saved in their name."
      : "Label Studio has no other user. Invite people from its Organization page first."),
    lines);
});
get("../me").then((me) => (byId("share").hidden = !me.is_owner), () => {});
