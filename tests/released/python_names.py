"""The Python names, arguments and attributes that a manual shows. Each is yielded with whether main has it."""

import ast
import inspect
import re

from released.pages import first_column, rows, spans
from released.python_uses import Known, Uses, binds, takes

# What the manual says in sentences, with no example that has it.
_IN_WORDS = """
import twinspark
from twinspark.connectors import LiveReader, LiveSource, Sink, Source
from twinspark.errors import TwinsparkError
Source.open_reader, LiveSource.open_live_reader, Sink.open_writer, LiveReader.coverage
twinspark.run_stream(pipeline, watch=True).rows
twinspark.run_batch(pipeline).to_pandas(exact=True)
"""
# "A command's options are keyword arguments", and "every call also takes spark=".
_CALLS = {"batch": "run_batch", "stream": "run_stream", "verify": "verify", "audit": "audit"}
_CALLS_WITHOUT_SPARK = {"status": "status", "load": "load_file"}
_FILES_AND_PROPERTIES = re.compile(r"twinspark\.(toml|json|id|key|writers)")


def _signature(known, spelled):
    """As the reference gives it, with the positions and defaults."""
    arguments = ast.parse(f"def f{spelled[spelled.index('(') :]}: pass").body[0].args
    path, function = known.path, known.value
    parameters = inspect.signature(function).parameters
    by_position = [name for name, each in parameters.items() if each.kind == each.POSITIONAL_OR_KEYWORD]
    for position, each in enumerate(arguments.args):
        yield f"{path}({'_, ' * position}{each.arg})", by_position[position : position + 1] == [each.arg]
    if arguments.vararg:
        yield f"{path}(*{arguments.vararg.arg})", any(each.kind == each.VAR_POSITIONAL for each in parameters.values())
    defaults = [None] * (len(arguments.args) - len(arguments.defaults)) + arguments.defaults + arguments.kw_defaults
    named = dict(zip((each.arg for each in arguments.args + arguments.kwonlyargs), defaults, strict=True))
    for name, default in named.items():
        yield f"{path}({name}=)", takes(function, name)
        if name in parameters and isinstance(default, ast.Constant):
            yield f"{path}({name}={default.value!r})", parameters[name].default == default.value
    required = [name for name, default in named.items() if default is None]
    yield f"{path}({', '.join(f'{name}=_' for name in required)})", binds(function, 0, required)


def _reference(manual, names):
    uses = Uses(names)
    for name, spelled in re.findall(r"^### (\S+)\n\n`(.*)`$", manual.text("steps"), re.MULTILINE):
        if known := uses.visit(ast.parse(f"twinspark.{name}", mode="eval").body):
            yield from _signature(known, spelled)
    yield from uses.found


def _options(manual, names):
    uses, sections = Uses(names), manual.sections("commands")
    uses.has_whole_calls = False
    for command, call in (_CALLS | _CALLS_WITHOUT_SPARK).items():
        options = [row[0].strip("`-").split()[0].replace("-", "_") for row in rows(sections[f"twinspark {command}"])]
        keywords = [*options, "settings", *(["spark"] if command in _CALLS else [])]
        uses.follow(f"twinspark.{call}({', '.join(f'{each}=0' for each in keywords)})")
    return uses.found


def _optional_methods(manual):
    uses = Uses().follow("from twinspark.connectors import Writer")
    if writer := uses.names.get("Writer"):
        for each in first_column(manual.paragraph("own-connector", "A `Writer` may also have")):
            name, arguments = re.match(r"(\w+)(?:\((.*)\))?", each).groups()
            instance = Known(writer.path, writer.value, is_instance=True)
            if arguments in (None, "..."):
                uses.member(instance, name)
            else:
                uses.overrides(instance, name, arguments.split())
    return uses.found


def _sentences(prose, names):
    uses = Uses(names)
    uses.has_whole_calls = False
    for span in spans(prose):
        try:  # as an argument, since a sentence may write `rejects=Rejects(...)`, or only `key=`
            expression = ast.parse(re.sub(r"=(?=[,)])", "=0", f"_({span})"), mode="eval")
        except SyntaxError:
            continue
        if not _FILES_AND_PROPERTIES.fullmatch(span):
            uses.visit(expression)
    return uses.found


def shown_python(manual):
    examples = {page: Uses().follow(manual.python(page)) for page in manual.pages}
    programs = [Uses().follow(source) for source in [*manual.programs(), _IN_WORDS]]
    for uses in [*examples.values(), *programs]:
        yield from uses.found
    # A sentence uses the package's names without importing them, and the variables of its page's examples.
    classes = re.findall(r"^### ([A-Z]\w+)$", manual.text("steps"), re.MULTILINE)
    names = Uses().follow(f"import twinspark\nfrom twinspark import Settings, steps, {', '.join(classes)}").names
    for page, uses in examples.items():
        yield from _sentences(manual.prose(page), names | uses.names)
    yield from _reference(manual, names)
    yield from _options(manual, names)
    yield from _optional_methods(manual)
