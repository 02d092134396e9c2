"""Prints a page to standard output."""

from collections.abc import Iterable

import click
import msgspec

from klab.pages.document import Block
from klab.pages.markdown import write_markdown
from klab.pages.text import write_text
lazy from klab.pages.html import write_html


def print_json(document: object) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(document)))


def print_page(blocks: Iterable[Block], output_format: str, document: object = None) -> None:
    """`document` is what the format "json" prints in place of the page."""
    if output_format == "json":
        print_json(document)
    elif output_format == "html":
        click.echo(write_html(list(blocks)).encode())
    elif output_format == "markdown":
        click.echo(write_markdown(blocks).encode(), nl=False)
    else:
        click.echo(write_text(blocks), nl=False)
