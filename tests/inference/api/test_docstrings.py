"""The docstrings of the public API are complete, and their examples run."""

import dataclasses
import doctest
import inspect
import re

import pytest

import meercall

EXPORTS = {name: getattr(meercall, name) for name in meercall.__all__ if name != "__version__"}
CLASSES = {name: value for name, value in EXPORTS.items() if inspect.isclass(value)}
FUNCTIONS = {name: value for name, value in EXPORTS.items() if name not in CLASSES} | {
    f"{class_name}.{name}": method
    for class_name, owner in CLASSES.items()
    for name, method in vars(owner).items()
    if inspect.isfunction(method) and not name.startswith("_")
}
DOCUMENTED = CLASSES | FUNCTIONS
# These share one namespace, so that only one study is trained.
STUDY_NAMES = ("run_study", "StudyResult")


def get_section(documented, title):
    match = re.search(rf"^{title}:\n((?: .*\n|\n)+)", inspect.getdoc(documented) + "\n", re.M)
    return match[1] if match else ""


def list_entries(documented, title):
    return re.findall(r"^    (\w+): \S", get_section(documented, title), re.M)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_documents_its_parameters_result_and_errors(name):
    function = FUNCTIONS[name]
    parameters = [key for key in inspect.signature(function).parameters if key != "self"]
    assert list_entries(function, "Args") == parameters
    assert get_section(function, "Returns")
    assert list_entries(function, "Raises") == (["MeercallError"] if parameters else [])


@pytest.mark.parametrize("name", [n for n in CLASSES if not issubclass(CLASSES[n], Exception)])
def test_a_type_documents_its_attributes(project, name):
    owner = CLASSES[name]
    if owner is meercall.Model:
        expected = {key for key in dir(meercall.load()) if not key.startswith("_")}
        expected -= {key.removeprefix("Model.") for key in FUNCTIONS}
    else:
        assert owner.__dataclass_params__.frozen
        expected = {field.name for field in dataclasses.fields(owner)}
    public_bases = [base for base in owner.__mro__ if base in CLASSES.values()]
    assert {key for base in public_bases for key in list_entries(base, "Attributes")} == expected


@pytest.mark.parametrize(
    "names", [STUDY_NAMES, *((n,) for n in DOCUMENTED if n not in STUDY_NAMES)], ids="+".join
)
def test_the_examples_run(project, names):
    namespace, runner = {}, doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
    for name in names:
        section = get_section(DOCUMENTED[name], "Examples")
        examples = doctest.DocTestParser().get_doctest(section, namespace, name, None, None)
        failure_messages = []
        results = runner.run(examples, out=failure_messages.append, clear_globs=False)
        assert results.attempted > 0
        assert results.failed == 0, "".join(failure_messages)
        namespace = examples.globs
