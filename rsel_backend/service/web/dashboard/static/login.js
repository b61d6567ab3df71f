// Exchange the token of a link for a cookie. Every page runs this first, and so does the page that asks for a link.

const linkToken = () => new URLSearchParams(location.hash.slice(1)).get("token");

async function logIn(token) {
  history.replaceState(null, "", location.pathname + location.search);
  const response = await fetch(new URL("../login", import.meta.url), {
    method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify({ token }),
  });
  if (response.ok) return location.reload();
  // The page must not go on under an earlier cookie, which may be someone else's.
  const alert = Object.assign(document.createElement("p"), { role: "alert", textContent: (await response.json()).detail });
  document.body.replaceChildren(alert);
}

// A link that is pasted over the address of the open page changes only its fragment.
addEventListener("hashchange", () => linkToken() && logIn(linkToken()));
if (linkToken()) {
  await logIn(linkToken());
  await new Promise(() => {});
}
