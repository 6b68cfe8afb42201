"""Deletes the checkpoints of a folder's earlier settings. Other people's files are left alone.

Given an ensemble file, its drop setting applies."""

import argparse
from dataclasses import asdict

from mgsetup.cli import arguments
from mgsetup.cli.output import Output
from mgsetup.ensemble.retention import clean_path
from mgsetup.report.units import size_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_path(parser, "folder", "DIR", "a set-up's or ensemble's folder or file")
    parser.add_argument(
        "--drop",
        nargs="+",
        default=[],
        metavar="STAGE",
        help="also delete these stages' fields from a verified set-up, such as gauge or coarse-0",
    )
    parser.add_argument("--dry-run", action="store_true", help="only show what would be freed")
    last = "the last verified set-up and the last copy of the links"
    parser.add_argument("--force", action="store_true", help=f"do not spare {last}")
    arguments.add(parser, "--json")


def run(args: argparse.Namespace) -> None:
    output = Output(args.json)
    freed = clean_path(args.folder, args.drop, args.dry_run, args.force, output.line)
    total = sum(each.bytes for each in freed)
    if freed:
        rows = [[each.path, size_text(each.bytes), each.reason] for each in freed]
        output.table(["checkpoint", "size", "why"], rows)
    output.line(f"{'would free' if args.dry_run else 'freed'} {size_text(total)}")
    output.result(bytes=total, dry_run=args.dry_run, items=list(map(asdict, freed)))
