// The team page: how each person works, and the owner's buttons that name a reviewer or set somebody's votes aside.
import { agrees } from "./dialog.js";
import { drawExamples } from "./examples.js";
import "./links.js";
import { address, byId, count, el, fill, framed, get, number, percent, picture, post, reason, showText, sleep, taskLink } from "./page.js";

// The report is slow to make in a large project.
const POLL_MILLISECONDS = 15000;
const projectId = location.pathname.split("/").pop(), project = `../projects/${projectId}`;
const showError = (error) => showText(byId("error"), error && reason(error));

const QUESTIONS = {
  set_aside: ({ name, n_answers }) => [`Set aside the ${count(n_answers, "answer")} of ${name}, and any that they give later? Tasks that nobody else has answered ` +
    "go back to the other people, and a proof that rests on these answers may no longer hold. No annotation is changed, so you can take this back.", "Set aside"],
  reviewers: ({ name }) => [`Make ${name} a reviewer? Each blind answer of theirs, past or future, then settles its image with no second look. Certificates say so.`, "Make a reviewer"],
};

async function setRole(member, role, holds) {
  if (holds && !(await agrees(...QUESTIONS[role](member)))) return;
  await post(`${project}/team`, { person: member.id, role, holds }).then(refresh).catch(showError);
}

const roleButton = (member, role, has, [give, take]) =>
  el("button", { "aria-label": `${has ? take : give}: ${member.name}`, onclick: () => setRole(member, role, !has) }, has ? take : give);

function agreementCell(rates) {
  if (!rates?.n) return el("td", {}, "–");
  return el("td", {}, `${percent(rates.n_agreed / rates.n)} of ${number(rates.n)}`,
    rates.n_others && el("div", { class: "muted" }, `others ${percent(rates.n_others_agreed / rates.n_others)}`));
}

function row(member, isOwner) {
  const { name, accuracy, seconds, copying, is_reviewer, is_set_aside } = member;
  return el("tr", { class: is_set_aside ? "aside" : "" },
    el("th", { title: name }, name, el("div", {}, is_reviewer && el("span", { class: "role" }, "Reviewer"), is_set_aside && el("span", { class: "role failed" }, "Set aside"))),
    el("td", {}, number(member.n_answers)),
    el("td", {}, seconds === null ? "–" : `${seconds.toFixed(1)} s`),
    el("td", {}, accuracy ? [percent(accuracy.value), el("div", { class: "muted" }, `${Math.round(100 * accuracy.low)} to ${Math.round(100 * accuracy.high)}`)] : "–"),
    agreementCell(copying?.in_view), agreementCell(copying?.hidden),
    el("td", {}, isOwner && [
      roleButton(member, "reviewers", is_reviewer, ["Make a reviewer", "Remove as reviewer"]),
      roleButton(member, "set_aside", is_set_aside, ["Set aside", "Restore"]),
    ]));
}

function drawFindings({ members, n_set_aside, n_disputes, has_sheets }) {
  const findings = members.filter((each) => !each.is_set_aside).flatMap((each) => each.findings);
  const isAlone = members.filter((each) => each.n_answers).length < 2;
  fill("words", [
    el("h2", {}, findings.length ? "What stands out" : "Nobody stands out"),
    findings.length ? el("ul", {}, findings.map((each) => el("li", {}, each))) : el("p", {}, isAlone
      ? "People can be compared once two of them have answered."
      : "Somebody who is hasty, confuses two classes or accepts whatever is pre-selected is named here, once the evidence is clear."),
    n_set_aside && el("p", {}, `Only people who are set aside have answered ${count(n_set_aside, "task")}. Label Studio's queue serves those to the others first.`),
  ]);
  Object.assign(byId("disputes"), { hidden: !n_disputes || !has_sheets, textContent: `Settle ${count(n_disputes, "dispute")}` });
}

function drawAgreement({ agreement, is_measured, summary }) {
  const figures = {
    "Settled images": number(agreement.n_settled),
    ...(is_measured && {
      "Two looks differ": percent(agreement.looks_differ),
      "Two settled answers would differ": `${(100 * agreement.settled_differ).toFixed(1)}%`,
      "Accuracy within reach": `${Math.floor(100 * agreement.reach)}%`,
    }),
    ...(agreement.n_planted && { "Planted errors that checks missed": `${number(agreement.n_planted_missed)} of ${number(agreement.n_planted)}` }),
  };
  fill("figures", Object.entries(figures).map(([name, value]) => el("div", {}, el("strong", {}, value), name)));
  byId("summary").textContent = summary;
}

function drawMistakes(report) {
  const card = (each) => el("figure", { class: "card" },
    el("a", { class: "picture", href: picture(project, each, true), target: "_blank", title: "Show it large" },
      framed(el("img", { src: picture(project, each), alt: `Task ${each.task}`, loading: "lazy" }), each.drawn)),
    el("figcaption", {}, taskLink(report, each.task)));
  fill("mistakes", report.members.filter((each) => each.n_mistakes).map(({ name, n_mistakes, confusions }) => el("div", {},
    el("h3", {}, `${name}: ${count(n_mistakes, "mistake")}`),
    el("div", { class: "groups loose" }, confusions.map(({ words, n, images }) =>
      el("div", { class: "group" }, el("h3", {}, `${words} (${number(n)})`), el("div", { class: "cards" }, images.map(card))))))),
  "No answer has been overruled yet.");
}

async function refresh() {
  const report = await get(`${project}/team`);
  showError(null);
  byId("title").textContent = report.title || `Project ${projectId}`;
  byId("content").hidden = false;
  drawFindings(report);
  const headings = ["Person", "Answers", "Pace", "Right", "Keeps a pre-label", "Matches a hidden one"];
  fill("people", [el("table", {},
    el("thead", {}, el("tr", {}, headings.map((each) => el("th", {}, each)), el("td"))),
    el("tbody", {}, report.members.map((each) => row(each, report.is_owner))))]);
  drawAgreement(report);
  drawMistakes(report);
  if (report.has_sheets) await drawExamples(project);
}

byId("back").href = address(project);
byId("disputes").href = `../sheets/${projectId}?purpose=disputes`;
for (;;) {
  if (!document.hidden) await refresh().catch(showError);
  await sleep(POLL_MILLISECONDS);
}
