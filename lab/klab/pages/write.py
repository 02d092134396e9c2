"""Prints a page to standard output."""

from collections.abc import Iterable

import click

from klab.pages.document import Block
from klab.pages.markdown import write_markdown
from klab.pages.text import write_text
lazy from klab.pages.html import write_html


def print_page(blocks: Iterable[Block], output_format: str) -> None:
    if output_format == "html":
        click.echo(write_html(list(blocks)).encode())
    elif output_format == "markdown":
        click.echo(write_markdown(blocks).encode(), nl=False)
    else:
        click.echo(write_text(blocks), nl=False)
