"""What the tests of the interactive figures share. They take a figure, or its interactive part."""

FIGURE = "(element.querySelector('.interactive') ?? element).figure"


def state(figure):
    return figure.evaluate(f"element => {FIGURE}.state")


def results(figure, **settings):
    script = f"(element, settings) => ({FIGURE}.set(settings), {FIGURE}.results)"
    return figure.evaluate(script, settings)
