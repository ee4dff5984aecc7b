"""Makes the site's pages that are not in this folder: the changelog, and one for each public name."""

import inspect
import re
from pathlib import Path
from typing import Any

import griffe
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

import gramstep
from gramstep.core.result import Plan, Result

PUBLIC = {f"gramstep.{name}": getattr(gramstep, name) for name in gramstep.__all__}
PUBLIC |= {f"{kind.__module__}.{kind.__name__}": kind for kind in (Plan, Result)}
NAME = "|".join(value.__name__ for value in PUBLIC.values())


def methods(owner: Any) -> dict[str, Any]:
    """scikit-learn documents its own."""
    found = inspect.getmembers(owner, inspect.isfunction)
    return {name: each for name, each in found if name[0] != "_" and each.__module__.startswith("gramstep.")}


def on_files(files: Files, config: MkDocsConfig) -> Files:
    changelog = Path(config.config_file_path).with_name("CHANGELOG.md").read_text(encoding="utf-8")
    files.append(File.generated(config, "changelog.md", content=changelog.replace("](docs/", "](")))
    for path, value in PUBLIC.items():
        members = sorted(methods(value), key=lambda name: name != "fit")
        constructed = "Parameters\n" in value.__doc__  # a result's constructor is private
        options = {"members": members, "merge_init_into_class": constructed}
        text = f"---\ntitle: {value.__name__}\n---\n::: {path}\n    options: {options}\n"
        files.append(File.generated(config, f"api/{value.__name__}.md", content=text))
    return files


def on_page_markdown(markdown: str, page: Page, **_: Any) -> str:
    if page.file.src_uri == "api.md":  # in the repository, these links would lead nowhere
        markdown = re.sub(rf"(?<!\[)`({NAME})`", r"[`\1`](api/\1.md)", markdown)
    return markdown.replace(r"\|", "|")  # GitHub needs the backslash in a table's code, and MkDocs would show it


class RunTimeDocstrings(griffe.Extension):
    """Griffe reads the source, where the estimators' docstrings still lack their shared text."""

    def on_package(self, *, pkg: griffe.Module, **_: Any) -> None:
        for path, value in PUBLIC.items():
            node = pkg.modules_collection[path]
            document(node, value)
            for name, method in methods(value).items():
                document(node[name], method)


def document(node: griffe.Object | griffe.Alias, value: Any) -> None:
    text = inspect.getdoc(value) or ""
    paths = {each.__name__: path for path, each in PUBLIC.items()}
    see_also = re.sub(rf"^({NAME}) : ", lambda found: f"- [`{found[1]}`][{paths[found[1]]}]: ", text, flags=re.M)
    options = {"warn_unknown_params": False}  # a dataclass has no signature yet; the tests compare the two
    node.docstring = griffe.Docstring(see_also, parent=node, parser="numpy", parser_options=options)
    # Griffe would take the first of {"a", "b"} for the default, and read a type in words as Python.
    types = dict(re.findall(r"^(\w+) : (.*)", text, re.M))
    for section in node.docstring.parsed:
        if isinstance(section, griffe.DocstringSectionParameters | griffe.DocstringSectionAttributes):
            for entry in section.value:
                entry.annotation, _, default = types[entry.name].partition(", default=")
                entry.value = default or None
