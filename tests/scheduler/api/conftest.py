import pytest
from support.agent_turns import TEMPLATE
from support.scripted_service import ScriptedService


@pytest.fixture(scope="module")
def agent_service(launch_for_module, stand_in_for_module, tmp_path_factory):
    """A scripted service whose template has thinking and tools."""
    folder = tmp_path_factory.mktemp("model")
    return ScriptedService(launch_for_module, stand_in_for_module, folder, TEMPLATE)
