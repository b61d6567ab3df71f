// The owner's buttons that invite a colleague, and that make a personal link for each other user of Label Studio.
import { dialogHeading, openDialog } from "./dialog.js";
import { address, byId, el, get, post, reason } from "./page.js";

const personalLink = (token) => `${address(`../projects/${location.pathname.split("/").pop()}`)}#token=${token}`;
const selectAll = (event) => event.target.select();
const fault = (error) => [el("p", { role: "alert", class: "failed" }, reason(error))];
const isLocal = (link) => /^(localhost|127\.[\d.]+|\[::1\])$/.test(new URL(link).hostname);

const line = ({ name, token }) => el("p", {}, el("label", {}, name, el("input", { readonly: "", value: personalLink(token), style: "width: 100%", onfocus: selectAll })));

byId("share").addEventListener("click", async () => {
  const lines = await post("../links").then((made) => made.map(line), fault);
  if (document.querySelector("dialog[open]")) return;  // after a double click
  openDialog("Personal links", dialogHeading("Personal links"),
    el("p", {}, lines.length ? "Send each person their own link. Their sheets are then saved in their name."
      : "Label Studio has no other user. Press Add a colleague first."),
    lines);
});

function invitation({ email, sign_up, token }) {
  const link = personalLink(token), text = [
    sign_up && `Sign up in Label Studio as ${email}, open the project and press Label All Tasks:\n${sign_up}`,
    `This is your personal link to the dashboard and its sheets. Treat it as a password:\n${link}`,
  ].filter(Boolean).join("\n\n");
  return [
    el("p", {}, sign_up ? `Send this to ${email}.` : `${email} is in Label Studio already, and needs only this.`),
    el("textarea", { readonly: "", rows: sign_up ? 9 : 4, "aria-label": "Invitation", onfocus: selectAll }, text),
    [link, sign_up].filter(Boolean).some(isLocal) && el("p", { class: "muted" },
      "These addresses work only on this machine, or through a tunnel to it. The manual's page on running in production says how to serve other machines."),
  ].filter(Boolean);
}

byId("invite").addEventListener("click", () => {
  const result = el("div", { class: "invitation", "aria-live": "polite" });
  async function onsubmit(event) {
    event.preventDefault();
    result.replaceChildren(...(await post("../invitations", { email: event.target.elements.email.value.trim() }).then(invitation, fault)));
    result.querySelector("textarea")?.focus();
  }
  openDialog("Add a colleague", dialogHeading("Add a colleague"),
    el("form", { class: "row", onsubmit },
      el("input", { name: "email", type: "email", required: "", maxlength: 254, autofocus: "", placeholder: "Their email address", "aria-label": "Their email address" }),
      el("button", { class: "primary" }, "Make their invitation")),
    result);
});
get("../me").then((me) => (byId("share").hidden = byId("invite").hidden = !me.is_owner), () => {});
