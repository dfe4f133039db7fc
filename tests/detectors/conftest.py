import pytest

from keyhop.bundle import Bundle


@pytest.fixture(scope="module", autouse=True)
def _build_in_this_process():
    """A builder of its own would import PyTorch again for each bundle."""

    def build(recipe, folder):
        from keyhop.export.build import build_bundle

        build_bundle(type(recipe).model_validate_json(recipe.model_dump_json()), folder)
        return Bundle.open(folder)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("keyhop.export.cache._build", build)
        yield
