"""A group of commands that answers an unknown one with what was probably meant."""

from collections.abc import Mapping
from typing import Any, ClassVar

import click

from twinspark.errors import did_you_mean


class SuggestingGroup(click.Group):
    synonyms: ClassVar[Mapping[str, str]] = {}  # for words whose spelling would suggest another command

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        given, known = args[0], self.list_commands(ctx)
        if given not in known and not given.startswith("-") and not ctx.resilient_parsing:
            ctx.fail(f'no such command "{given}".{did_you_mean(self.synonyms.get(given, given), known)}')
        return super().resolve_command(ctx, args)
