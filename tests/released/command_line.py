"""The commands and options that a manual shows. Each is yielded with whether main has it."""

import re
import shlex

import click

from released.pages import rows, spans
from twinspark.cli import main


def _command(words):
    """The command that these words name, as far as main has it, and the words that are left."""
    command, words = main, list(words)
    while words and isinstance(command, click.Group) and (inner := command.get_command(None, words[0])):
        command, words = inner, words[1:]
    return command, words


def _option(path, command, spelled, meaning):
    """`spelled` is as in --help, such as `-n, --limit INTEGER` or `--totals [skip|keep]`."""
    names, value = re.fullmatch(r"((?:-\w, )?--[\w-]+) ?(.*)", spelled).groups()
    for name in names.split(", "):
        option = next((each for each in command.params if name in each.opts), None)
        yield f"{path} {name}", option is not None and option.is_flag == (not value)
        if option is None:
            return
    if choices := re.fullmatch(r"\[(.*)\]", value):
        allowed = getattr(option.type, "choices", None)
        yield from ((f"{path} {name} {each}", allowed is None or each in allowed) for each in choices[1].split("|"))
    if "Repeatable" in meaning:
        yield f"{path} {name} ... {name} ...", option.multiple
    if default := re.search(r"\[default: ([^;\]]+)", meaning):
        # Without a default of its own, an option leaves it to the call behind the command.
        is_own = isinstance(option.default, str | int)
        yield f"{path} {name} [default: {default[1]}]", not is_own or default[1].startswith(str(option.default))


def _reference(manual):
    sections = manual.sections("commands")
    shared = {row[0].strip("`").split()[0]: row for row in rows(sections.pop("Shared options"))}
    for path, text in sections.items():
        command, unknown = _command(path.split()[1:])
        yield path, not unknown
        if unknown:
            continue
        also = [shared[name] for line in re.findall(r"\(#shared-options\):.*", text) for name in spans(line)]
        for spelled, meaning in [*rows(text), *also]:
            yield from _option(path, command, spelled.strip("`"), meaning)
        for choices in re.findall(r"\{(.*)\}", spans(text)[0]):
            allowed = [choice for each in command.params for choice in getattr(each.type, "choices", ())]
            yield from ((f"{path} {each}", each in allowed) for each in choices.split("|"))


def _is_whole(words):
    """Whether the words give the command all that it requires, and no argument too many.

    An unknown command or option is reported from the reference, and not again for each example that has it.
    """
    command, rest = _command(words)
    context = click.Context(command, **command.context_settings)
    try:
        given, extra, _ = command.make_parser(context).parse_args(rest)
    except click.NoSuchOption:
        return True
    except click.UsageError:
        return False
    lacking = [each for each in command.params if each.required and not isinstance(given.get(each.name), str | list)]
    return isinstance(command, click.Group) or not (extra or lacking)


def _examples(manual):
    for page in manual.pages:
        for block in manual.blocks(page, "sh", "console"):
            for line in re.findall(r"^twinspark [^>\n]*?(?= +[>#] |$)", block, re.MULTILINE):
                yield line, _is_whole(shlex.split(line)[1:])


def shown_commands(manual):
    yield from _reference(manual)
    yield from _examples(manual)
