// Each class's precision and recall in a finished set of tags or boxes.
import { el, interval, number, table } from "./page.js";

export const classEstimates = (estimates) => el("div", { id: "class-estimates" },
  el("div", { tabindex: 0, role: "region", "aria-label": "Precision and recall of the finished set" },
    table(["The worst first", "In the set", "Precision", "Recall"], estimates.map(({ label, n_given, precision, recall }) => [
      el("th", { title: label }, label),
      el("td", {}, number(n_given)),
      [precision, recall].map((each) => el("td", {}, each ? interval(each) : "–")),
    ]))),
  el("p", { class: "muted" }, "These compare the whole set with settled answers, and are estimates from the plan's sample and no promise. Brackets hold 95% intervals."));
