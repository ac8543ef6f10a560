"""Check the manifests of both scopes, staged ones too, or of one folder."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from stella.core.errors import UsageError
from stella.foundry.catalog import Catalog, Listing
from stella.foundry.context import FoundryContext
from stella.foundry.lint import Finding, lint_manifest
from stella.tools.custom.manifest import Manifest, manifests_in


@dataclass(frozen=True)
class CheckedFile:
    path: Path
    name: str | None
    errors: list[str]
    warnings: list[str]
    notes: list[str]


def check_manifests(workshop: FoundryContext, folder: Path | None) -> list[CheckedFile]:
    if folder is not None and not os.path.isdir(folder):
        raise UsageError(f"{folder} is not a folder; give --validate the folder of the manifests")
    scopes = (workshop.tools_folder, workshop.user_folder)
    listing, checked = Catalog(workshop).listing(), []
    for each in dict.fromkeys([folder.resolve()] if folder else [*scopes, workshop.staging_folder]):
        for path in manifests_in(each):
            manifest, findings = lint_manifest(path, workshop.root)
            if manifest and not any(finding.level == "error" for finding in findings):
                findings += _standing(manifest, listing, workshop)
            by_level = (
                [finding.message for finding in findings if finding.level == level]
                for level in ("error", "warning", "note")
            )
            checked.append(CheckedFile(path, manifest.name if manifest else None, *by_level))
    return checked


def _standing(manifest: Manifest, listing: Listing, workshop: FoundryContext) -> Iterator[Finding]:
    """Why a sound manifest gives no tool."""
    name, folder = manifest.name, manifest.path.parent
    winner = listing.tools.get(name)
    if folder not in (workshop.tools_folder, workshop.user_folder):
        is_staged = folder == workshop.staging_folder
        if manifest.foundry:
            when = "staged;" if is_staged else "once staged,"
            yield Finding("note", f"{when} `stella tools --adopt {name}` runs its witness")
        elif is_staged:
            yield Finding("warning", "it has no [foundry] table, which --adopt needs; add one")
    elif winner is None:
        yield Finding("note", f"held back: {listing.why_not(name)}")
    elif winner.manifest.path != manifest.path:
        yield Finding("warning", f"hidden by {winner.manifest.path}, which has the same name")
