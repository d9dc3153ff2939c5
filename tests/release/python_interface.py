"""What the Python package offers."""

import inspect

import ds4pager


def parameters_of(name, function):
    for position, each in enumerate(inspect.signature(function).parameters.values()):
        place = "keyword" if each.kind == each.KEYWORD_ONLY else position
        yield f"{name} {place} {each.replace(annotation=each.empty)}"


def python_names():
    """Lines of "NAME", and of "NAME POSITION PARAMETER=DEFAULT"."""
    for name in ds4pager.__all__:
        value = getattr(ds4pager, name)
        members = {name: value}
        if inspect.isclass(value):
            own = vars(value) | getattr(value, "__members__", {})
            public = (key for key in own if not key.startswith("_") or key == "__init__")
            members |= {f"{name}.{key}": own[key] for key in public}
        for path, member in members.items():
            yield path
            if inspect.isfunction(member):
                yield from parameters_of(path, member)
