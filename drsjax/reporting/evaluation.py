"""What `drsjax evaluate` shows: its table, and the confusion picture."""

import numpy as np
from matplotlib.figure import Figure

from drsjax.errors import printable
from drsjax.reporting import drawing, tables
from drsjax.store.migrations import Json

_MAX_NAMED = 120  # classes on an axis


def text(scores: Json) -> str:
    rows = []
    for name, accuracy in scores["by_class"].items():
        answers = scores["confusion"][name]
        mistake = next((answer for answer in answers if answer != name and accuracy < 1), "")
        count = tables.Number(sum(answers.values()))
        rows.append([name, count, tables.Number(100 * accuracy, 1), mistake])
    table = tables.Table(("Class", "Examples", "Accuracy", "Most often taken for"), rows)
    examples = "examples of its test split" if scores["split"] == "test" else "examples"
    lines = [f"Accuracy {scores['accuracy']:.1%} on {scores['num_examples']:,} {examples}."]
    if scores["unknown_classes"]:
        lines.append(
            f"The model does not know {', '.join(scores['unknown_classes'])}. Without those it "
            f"scores {scores['known_accuracy']:.1%}."
        )
    lines.append(f"Calibration error {scores['calibration_error']:.1%}.")
    if scores["novelty_auroc"] is not None:
        lines.append(
            '"None of these" would answer {unknown_rejected:.1%} of the unknown examples and '
            "{known_rejected:.1%} of the known; AUROC {novelty_auroc:.1%}.".format(**scores)
        )
    return "\n".join([tables.plain(table), "", *map(printable, [*scores["notes"], *lines])])


def confusion(scores: Json) -> bytes:
    """A PNG of the share of each class's examples that got each answer."""
    counts = scores["confusion"]
    given = {answer for answers in counts.values() for answer in answers}
    classes, columns = list(counts), [*counts, *sorted(given - counts.keys())]
    matrix = np.array([[counts[name].get(answer, 0) for answer in columns] for name in classes])
    inches = 3 + 0.13 * np.minimum(matrix.shape, _MAX_NAMED)
    figure = Figure(figsize=(inches[1] + 2, inches[0] + 1), layout="constrained")
    axes = figure.subplots()
    image = axes.imshow(100 * matrix / matrix.sum(axis=1, keepdims=True), "Blues", vmin=0, vmax=100)
    if len(columns) <= _MAX_NAMED:
        names = [drawing.literal(name[:28]) for name in columns]
        axes.set_xticks(range(len(columns)), names, rotation=90, size=7)
        axes.set_yticks(range(len(classes)), names[: len(classes)], size=7)
    axes.set(xlabel="Answer", ylabel="Class", title=f"Accuracy {scores['accuracy']:.1%}")
    figure.colorbar(image, label="Share of the class's examples (%)", shrink=0.7)
    return drawing.render(figure)
