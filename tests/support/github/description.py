"""GitHub's OpenAPI descriptions: finds an operation, fills in a document, and checks both."""

import json
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from urllib.parse import unquote

from jsonschema import Draft4Validator, FormatChecker, validators
from jsonschema.exceptions import best_match

FOLDER = Path(__file__).with_name("openapi")
# Any route may answer these, though few list them: see "Troubleshooting the REST API".
GENERAL_ERRORS = (401, 403, 404, 422, 429, 500, 502, 503, 504)
BASIC_ERROR = {"$ref": "#/components/schemas/basic-error"}
BLANKS = {"string": "", "integer": 0, "number": 0, "boolean": False, "array": [], "object": {}}
FORMATS = {"date-time": "2020-01-01T00:00:00Z", "uri": "https://github.example/"}
formats = FormatChecker(())


@formats.checks("date-time")
def _is_time(value):
    pattern = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)"
    return not isinstance(value, str) or re.fullmatch(pattern, value)


class Violation(AssertionError):
    """A request, a reply or a payload that the description does not allow."""


class Description:
    def __init__(self, name):
        file = FOLDER / f"{name}.json"
        assert file.exists(), f"{file} is missing. Run `make github-openapi`."
        self.document, self._valid = json.loads(file.read_bytes()), set()
        self.document["components"].pop("examples", None)
        keywords = {
            "$ref": self._ref,
            "properties": _only_declared,
            **{name: _or_null(name) for name in ("type", "enum", "allOf", "anyOf", "oneOf")},
        }
        self._validator = validators.extend(Draft4Validator, keywords)({}, format_checker=formats)

    def resolve(self, node):
        while "$ref" in node:
            _, section, kind, name = node["$ref"].split("/")
            node = self.document[section][kind][name]
        return node

    def check(self, what, schema, value):
        if error := best_match(self._validator.evolve(schema=schema).iter_errors(value)):
            raise Violation(f"{what}, at {error.json_path}: {error.message[:300]}")

    def shape(self, schema, value):
        """Return `value` with only the fields that `schema` declares, and all that it requires."""
        schema = self.resolve(schema)
        if isinstance(value, list):
            return [self.shape(schema.get("items", {}), entry) for entry in value]
        if not isinstance(value, dict):
            return value
        if choices := schema.get("oneOf") or schema.get("anyOf"):
            known = [self.resolve(choice).get("properties", {}).keys() for choice in choices]
            shared = [len(names & value.keys()) for names in known]
            return self.shape(choices[shared.index(max(shared))], value)
        if "allOf" in schema:
            return self.shape(self._merged(schema["allOf"]), value)
        if not (fields := schema.get("properties")):
            return value
        required = schema.get("required", ())
        return {
            name: self.shape(field, value[name]) if name in value else self._blank(field)
            for name, field in fields.items()
            if name in value or name in required
        }

    def _merged(self, parts):
        parts = [self.resolve(part) for part in parts]
        return {
            "properties": {k: v for p in parts[::-1] for k, v in p.get("properties", {}).items()},
            "required": [name for part in parts for name in part.get("required", ())],
        }

    def _blank(self, schema):
        schema = self.resolve(schema)
        if schema.get("nullable"):
            return None
        if choices := schema.get("oneOf") or schema.get("anyOf"):
            return self._blank(choices[0])
        kind = schema.get("type", "object")
        kinds = [kind] if isinstance(kind, str) else kind  # the webhooks are in OpenAPI 3.1
        if "enum" in schema:
            return None if None in schema["enum"] else schema["enum"][0]
        if "null" in kinds:
            return None
        return self.shape(schema, FORMATS.get(schema.get("format"), BLANKS[kinds[0]]))

    def _ref(self, validator, ref, value, schema):
        """Checks a value once: the same users and repository are in most replies."""
        if (key := (ref, hash(repr(value)))) not in self._valid:
            yield from (errors := list(validator.descend(value, self.resolve(schema))))
            if not errors:
                self._valid.add(key)


def _or_null(keyword):
    """OpenAPI 3.0 says `nullable` where JSON Schema has the type null."""

    def check(validator, expected, value, schema):
        if not (value is None and schema.get("nullable")):
            yield from Draft4Validator.VALIDATORS[keyword](validator, expected, value, schema)

    return check


def _only_declared(validator, fields, value, schema):
    """GitHub ignores a misspelt field of a request, so the description alone would allow one."""
    yield from Draft4Validator.VALIDATORS["properties"](validator, fields, value, schema)
    if isinstance(value, Sent):
        closed = schema.get("additionalProperties", False)
        yield from Draft4Validator.VALIDATORS["additionalProperties"](
            validator, closed, value, schema
        )


class Sent(dict):
    """An object in a request's body."""


@cache
def rest():
    description = Description("openapi-24.0.0")
    schemas = description.document["components"]["schemas"]
    # Where GitHub sends what this description does not allow. A deleted fork is null, as the
    # description of the webhooks says:
    for name in ("pull-request", "pull-request-simple"):
        head = schemas[name]["properties"]["head"]["properties"]
        head["repo"] = {"nullable": True, "allOf": [head["repo"]]}
    # So is the line of an outdated comment:
    schemas["pull-request-review-comment"]["properties"]["line"]["nullable"] = True
    # And one issue's events include plain ones, such as the "closed" of the route's own example:
    schemas["issue-event-for-issue"]["anyOf"].insert(0, schemas["issue-event"])
    return description


@cache
def _templates(method):
    """The method's paths, those with the most fixed parts first."""
    paths = [path for path, item in rest().document["paths"].items() if method.lower() in item]
    return sorted(paths, key=lambda path: (path.count("{") - path.count("/"), path.count("{")))


@cache
def _pattern(template):
    def group(found):
        return f"(?P<{found[1]}>{'.+' if found[1] in ('ref', 'branch', 'basehead') else '[^/]+'})"

    return re.compile(re.sub(r"\{(\w+)}", group, template))


@dataclass(frozen=True)
class Operation:
    method: str
    template: str
    arguments: dict

    @classmethod
    def find(cls, method, path):
        parts = set(path.split("/"))
        for template in _templates(method):
            possible = all(part in parts or "{" in part for part in template.split("/"))
            if possible and (found := _pattern(template).fullmatch(path)):
                return cls(method, template, {k: unquote(v) for k, v in found.groupdict().items()})
        raise Violation(f"GitHub has no {method} {path}")

    def __str__(self):
        return f"{self.method} {self.template}"

    @property
    def _described(self):
        return rest().document["paths"][self.template][self.method.lower()]

    def read_parameters(self, where, given):
        """Check the values of the path or the query, and return them with their types."""
        declared = map(rest().resolve, self._described.get("parameters", ()))
        declared = {entry["name"]: entry for entry in declared if entry["in"] == where}
        if unknown := given.keys() - declared.keys():
            raise Violation(f"{self} takes no {sorted(unknown)} in its {where}")
        fields = {name: rest().resolve(entry["schema"]) for name, entry in declared.items()}
        typed = {name: _typed(text, fields[name]) for name, text in given.items()}
        required = [name for name, entry in declared.items() if entry.get("required")]
        rest().check(f"The {where} of {self}", {"properties": fields, "required": required}, typed)
        return typed

    def read_body(self, data):
        described = self._described.get("requestBody")
        if not data and not (described and described.get("required")):
            return None
        if not described:
            raise Violation(f"{self} takes no body")
        body = json.loads(data or "null", object_hook=Sent)
        rest().check(f"The body of {self}", _json_schema(described), body)
        return json.loads(data)

    def reply(self, status, document):
        """Return the whole reply, of which `document` has the fields that matter."""
        if described := self._described["responses"].get(str(status)):
            schema = _json_schema(rest().resolve(described))
        elif status not in GENERAL_ERRORS:
            raise Violation(f"{self} never answers {status}")
        if status in GENERAL_ERRORS and not (described and schema):
            schema = BASIC_ERROR
        if schema is None:
            if document:
                raise Violation(f"The {status} of {self} has no body")
            return None
        whole = rest().shape(schema, document)
        rest().check(f"The {status} of {self}", schema, whole)
        return whole


def _json_schema(described):
    return described.get("content", {}).get("application/json", {}).get("schema")


def _typed(text, schema):
    if schema.get("type") == "integer" and text.isdecimal():
        return int(text)
    if schema.get("type") == "boolean":
        return {"true": True, "false": False}.get(text, text)
    return text


@cache
def _webhooks():
    return Description("openapi-webhooks-12.1.0")


def payload(event, document):
    """Return a webhook's whole payload, of which `document` has the fields that matter."""
    name = "-".join(filter(None, (event, document.get("action")))).replace("_", "-")
    described = _webhooks().document["webhooks"].get(name)
    if described is None:
        raise Violation(f"GitHub has no webhook {name}")
    schema = _json_schema(described["post"]["requestBody"])
    whole = _webhooks().shape(schema, document)
    _webhooks().check(f"The webhook {name}", schema, whole)
    return whole
