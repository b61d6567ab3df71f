"""`rsel accept`."""

from collections.abc import Sequence

from rsel_backend.cli.project_flags import AcceptFlags
from rsel_backend.cli.text import confirm, printable, say
from rsel_backend.core.certify.proof import Promise
from rsel_backend.errors import InputError, RselError
from rsel_backend.service.actions import acceptance
from rsel_backend.service.actions.acceptance import Offer, candidates, count_accepted, undo, usual_promise
from rsel_backend.service.actions.certificate import right_by_class
from rsel_backend.service.actions.context import ProjectContext, open_project
from rsel_backend.service.state.audits import Audit, State
from rsel_backend.text import count, percent


def accept(flags: AcceptFlags) -> None:
    if flags.undo and flags.number:
        raise InputError("--undo takes back the labels of every audit: leave out --audit")
    with open_project(flags.project_id, flags.data_dir) as context:
        if flags.undo:
            return _undo(context, flags.yes)
        usual = usual_promise((audits := candidates(context, flags.number))[0])
        precision = usual.precision if flags.precision is None else flags.precision
        promise = Promise(precision, usual.level if flags.level is None else flags.level)
        if audits[0].acceptance:
            _complete(context, audits[0], promise, flags.write, flags.yes)
        else:
            _accept(context, audits, promise, flags.write, flags.yes)


def _accept(context: ProjectContext, audits: list[Audit], promise: Promise, write: bool, yes: bool) -> None:
    offer, others = acceptance.best_offer(context, audits, promise)
    for other in others:
        say(f"Audit {other.number} certifies nothing at {percent(promise.precision)}.")
    say("\n".join(map(printable, _describe(context, offer, acceptance.project_risk(context.book.audits())))))
    if not offer.labels:
        raise RselError(f"nothing can be accepted at {percent(promise.precision)}. {offer.proof.advice}")
    confirm(f"Accept {count(len(offer.labels), 'label')}{' and write them to Label Studio' if write else ''}?", yes)
    accepted = acceptance.accept(context, offer)
    if write:
        _write(context, accepted, acceptance.unwritten(context, accepted).tasks)
    else:
        say("Nothing was written to Label Studio. The same command without --no-write does that.")
    project = context.project.id
    say(f"`rsel export {project}` includes them, and `rsel accept {project} --undo` takes them back.")


def _complete(context: ProjectContext, audit: Audit, promise: Promise, write: bool, yes: bool) -> None:
    """Bring Label Studio into line with an audit that has been accepted."""
    assert audit.acceptance is not None
    missing, outdated = acceptance.unwritten(context, audit), acceptance.outdated(context)
    n_missing, earlier = len(missing.tasks) + sum(missing[1:]), audit.acceptance.promise
    accepted = f"Audit {audit.number} has accepted {count(audit.acceptance.n_certified, 'label')}"
    gone, verb = audit.state is State.WRITTEN and n_missing > 0, "is" if n_missing == 1 else "are"
    news = f", but {n_missing:,} of them {verb} gone from Label Studio, or never got there" if gone else ""
    if earlier != promise:
        raise InputError(
            f"{accepted} with --precision {earlier.precision} --confidence {earlier.level}{news}. "
            f"Give the same{' to write them' if gone else ''} again, or --undo first."
        )
    say(f"{accepted}{news or ' already'}.")
    reasons = ("with someone's draft", "whose class the config no longer lists", "that a later audit has drawn")
    for n_tasks, reason in zip(missing[1:], reasons, strict=True):
        if n_tasks:
            say(f"Left alone: {count(n_tasks, 'task')} {reason}.")
    if n_replaced := len(context.ledger.replaced(context.tasks)):
        say(f"Dropped {count(n_replaced, 'accepted label')}, whose task's image has been replaced.")
    if write and (missing.tasks or audit.state is not State.WRITTEN):
        confirm(f"Write {count(len(missing.tasks), 'label')} to Label Studio{' again' if gone else ''}?", yes)
        _write(context, audit, missing.tasks)
    if write and outdated:
        confirm(f"Remove {count(len(outdated), 'annotation')} of replaced images, so that they are served again?", yes)
        say(f"Removed {count(acceptance.remove(context, outdated).n_removed, 'accepted annotation')}.")
    for other in (each for each in context.ledger.audits if each.state.is_blind):
        say(f"Audit {other.number} is not accepted. `--audit {other.number}` tries it.")


def _write(context: ProjectContext, audit: Audit, tasks: list[int]) -> None:
    n_written = acceptance.write(context, audit, tasks)
    say(f"Wrote {count(n_written, 'annotation')}.")
    if n_written < len(tasks):
        say(f"Left alone: {count(len(tasks) - n_written, 'task')} that got an annotation or a draft meanwhile.")


def _undo(context: ProjectContext, yes: bool) -> None:
    if n_accepted := count_accepted(context):
        confirm(f"Take back {count(n_accepted, 'accepted label')}? People's annotations and edits stay.", yes)
    (n_removed, n_left), n_unwritten = undo(context)
    if n_unwritten:
        total = count(n_removed + n_unwritten, "accepted label")
        written = f", and {n_removed:,} from Label Studio" if n_removed else ""
        say(f"Removed {total}: {n_unwritten:,} from our store alone{written}.")
    else:
        say(f"Removed {count(n_removed, 'accepted annotation')} from Label Studio.")
    if n_left:
        say(
            f"Left alone: {count(n_left, 'accepted annotation')} with someone's draft. Such a one no longer counts as "
            "accepted. Submit the draft; or discard it, and run this again."
        )


def _describe(context: ProjectContext, offer: Offer, overall_risk: float) -> list[str]:
    proof, promise = offer.proof, offer.attempt.promise
    right = right_by_class(proof.classes, offer.audit)
    width = max([5, *(len(each.label) for each in proof.classes)])

    def line(name: str, cells: Sequence[object], remark: str = "") -> str:
        return (f"  {name:<{width}}" + "".join(f"{cell:>10}" for cell in cells) + f"  {remark}").rstrip()

    noun = "label" if offer.audit.is_planned else "pre-label"
    lines = [
        f"Audit {offer.audit.number}: of {proof.n_audited:,} tasks, {proof.n_wrong:,} had a wrong {noun} "
        f"and {proof.n_unanswered:,} {'has' if proof.n_unanswered == 1 else 'have'} no settled answer.",
        *filter(None, [offer.evidence.lost]),
        "",
        line(context.kind.presenter.wording.noun.title(), ("Accept", "Audited", "Wrong")),
    ]
    for each in proof.classes:
        is_weak = each.n_wrong > max(1, (1 - promise.precision) * each.n_audited) or 2 * each.n_wrong > each.n_audited
        remark = "often wrong" if is_weak else "never audited" if each.n_accepted and not each.n_audited else ""
        measured = f"{right[each.label].span} right" if each.label in right else ""
        lines.append(line(each.label, each[1:], ", ".join(filter(None, [measured, remark]))))
    if context.kind.aspects:
        lines.append("  Each is audited where it was given or should have been, and wrong where the two differ.")
    else:
        lines.append(line("All", [sum(column) for column in list(zip(*proof.classes, strict=True))[1:]]))
    lines.append("")
    if offer.labels:
        lines.append(offer.promised(context))
        if not offer.whole_set:
            n_outside = offer.audit.n_frozen - proof.n_audited
            lines.append(f"They are the most confident of the {n_outside:,} outside the audit.")
            lines.append("The table leaves out audited tasks whose pre-label was less confident than all of them.")
        lines += filter(None, [proof.advice])
        if overall_risk > round(promise.risk, 12):
            lines.append(
                "Each audit and each precision tried is another chance to be misled. "
                f"The overall risk that any certificate of this project is false is at most {percent(overall_risk)}."
            )
    if offer.n_drafted:
        lines.append(f"Left alone: {count(offer.n_drafted, 'task')} with someone's draft.")
    if offer.n_spared:
        lines.append(
            f"Left alone: {count(offer.n_spared, 'task')} that another audit has drawn. Cancelling that one frees them."
        )
    return lines
