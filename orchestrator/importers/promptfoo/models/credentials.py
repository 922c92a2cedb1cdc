"""Takes the keys out of a provider's settings, and leaves the names of variables in their place."""

import re
from typing import Any

from evalsweep.orchestrator.importers.draft import unused
from evalsweep.orchestrator.importers.promptfoo import nunjucks, values
from evalsweep.orchestrator.importers.promptfoo.suite import SuiteFiles, is_secret
from evalsweep.orchestrator.importers.remarks import Place
from evalsweep.providers.secrets.keys import REFERENCE, Keys

ENV = re.compile(r"""\{\{\s*env(?:\.(\w+)|\[["'](\w+)["']\])\s*(.*?)\s*\}\}""")


class KeyLifter(Keys):
    """Finds typed-in keys as a run does, and tells the user which variable to put each in."""

    def __init__(self, suite: SuiteFiles) -> None:
        super().__init__(suite.keys.root)
        self.suite, self.place = suite, suite.config.place
        self._variables: dict[str, str] = {}  # by key

    def variable_for(self, secret: str, wanted: str, place: Place) -> str:
        if secret not in self._variables:
            name = (
                re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", wanted), flags=re.ASCII).strip("_").upper()
            )
            self._variables[secret] = unused(name, {*self._variables.values()}, "_")
        self.suite.remarks.hide(secret)
        what = f"A key that is typed in is not copied. Set {self._variables[secret]} in the environment or in .env."
        self.suite.remarks.change(place, what)
        return self._variables[secret]

    def lift(self, owner: str, place: str, secret: str) -> str:
        if not secret or REFERENCE.search(secret) or nunjucks.has_tags(secret):
            return secret
        return f"${{{self.variable_for(secret, f'{owner}_{place}', self.place)}}}"

    def with_references(self, value: Any) -> Any:
        """With `${NAME}` for each `{{ env.NAME }}`, unless the suite gives its value or a default, and it is no key."""
        if isinstance(value, dict):
            return {key: self.with_references(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self.with_references, value))
        return ENV.sub(self._reference, value) if isinstance(value, str) else value

    def _reference(self, found: re.Match[str]) -> str:
        name = found[1] or found[2]
        given = self.suite.env.get(name)
        if alias := ENV.fullmatch(values.printed(given)):
            name, given = alias[1] or alias[2], None
        is_known = given is not None or found[3]
        return self.suite.filled(found[0]) if is_known and not is_secret(name, given) else f"${{{name}}}"
