import json
import os
import re
import shutil
import socket
import subprocess
import time
from contextlib import closing, suppress
from functools import partial
from http.client import HTTPConnection

import pytest

from gpudeck.backends.export.gguf.chat import Chat
from gpudeck.backends.export.gguf.modelfile import go_template, modelfile
from tests.support.exports import (
    CHATML,
    PATH_WITH_TOOLS,
    edit_json,
    export,
    new_tokenizer,
    save_family,
)
from tests.support.llama_cpp import converter, save_gemma_with_eyes  # noqa: F401

TEMPLATES = {
    "chatml": CHATML,
    "a default system message": (
        "{% if messages[0].role != 'system' %}<|im_start|>system\nBe kind.<|im_end|>\n{% endif %}"
        + CHATML
    ),
    "a reply that opens differently": CHATML + "{% if add_generation_prompt %}<think>\n{% endif %}",
    "quotes and braces": (
        "{% for m in messages %}{{ '{{' }}\"\"\"{{ m.role }}\\ {{ '{' }}"
        '{% generation %}{{ m.content }}{% endgeneration %}{{ eos_token }}{% endfor %} "'
    ),
}
CHATS = [["user"], ["system", "user"], ["user", "assistant", "user", "assistant", "user"]]


@pytest.mark.parametrize(
    "template",
    [
        "{% for m in messages %}Round {{ loop.index }}: {{ m.content }}{% endfor %}",
        "{{ messages[-1].content }}",
        "{{ raise_exception('no') }}",
        "{% broken",
    ],
)
def test_a_template_that_has_no_faithful_translation_is_left_to_ollama(template):
    text = modelfile(["m.gguf"], Chat({"default": template}, {}, {}, [], {}), {})
    assert "TEMPLATE" not in text and "FROM ./m.gguf\n" in text


def test_the_first_token_is_not_written_where_ollama_adds_it():
    template, tokens = "{{ bos_token }}" + CHATML, {"bos_token": "<s>"}
    assert "<s>" in go_template(template, tokens)
    assert "<s>" not in go_template(template, {**tokens, "added_bos": "<s>"})


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    """Loads a Modelfile in a real Ollama on loopback, and returns a way to chat with it."""
    if not (program := shutil.which("ollama", path=PATH_WITH_TOOLS)):
        pytest.skip("Ollama is absent; run scripts/tools/llama.cpp")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    home = tmp_path_factory.mktemp("ollama")
    env = {"PATH": os.environ["PATH"], "HOME": home, "OLLAMA_HOST": address, "OLLAMA_NO_CLOUD": "1"}

    def ask(path, **request):
        with closing(HTTPConnection(address)) as connection:
            connection.request("POST" if request else "GET", path, json.dumps(request))
            answer = json.load(connection.getresponse())
        assert "error" not in answer
        return answer

    def load(path):
        subprocess.run([program, "create", "m", "-f", path], env=env, check=True)
        options = {"num_predict": 2, "num_thread": 1, "num_ctx": 512}
        chat = partial(ask, "/api/chat", model="m", stream=False, options=options)
        chat.show = partial(ask, "/api/show", model="m")
        return chat

    with subprocess.Popen([program, "serve"], env=env) as server:
        try:
            while server.poll() is None:
                with suppress(OSError):
                    ask("/api/version")
                    break
                time.sleep(0.05)
            yield load
        finally:
            server.terminate()


@pytest.mark.slow
@pytest.mark.parametrize("case", TEMPLATES)
def test_ollama_loads_the_export_and_builds_the_prompts_that_transformers_does(
    case, ollama, tmp_path
):
    model, tokenizer = save_family(tmp_path / "model"), new_tokenizer()
    tokenizer.chat_template = TEMPLATES[case]
    tokenizer.save_pretrained(model)
    export(model, tmp_path / "my model.gguf", quant="q8_0")
    chat = ollama(tmp_path / "Modelfile")
    for roles in CHATS:
        messages = [{"role": role, "content": f"text {n}"} for n, role in enumerate(roles)]
        wanted = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
        answer = chat(messages=messages, _debug_render_only=True)
        assert answer["_debug_info"]["rendered_template"] == wanted
    assert chat(messages=messages)["prompt_eval_count"] == len(tokenizer.encode(wanted))


@pytest.mark.slow
@pytest.mark.usefixtures("converter")
def test_ollama_takes_a_converted_model_with_its_projector_and_one_start_token(ollama, tmp_path):
    from transformers import AutoTokenizer

    save_gemma_with_eyes(model := tmp_path / "model")
    (model / "chat_template.jinja").write_text("{{ bos_token }}" + CHATML)
    edit_json(model / "generation_config.json", top_k=7, stop_strings=["\nUser:"])
    export(model, tmp_path / "m.gguf")
    chat = ollama(tmp_path / "Modelfile")
    shown = chat.show()
    assert "vision" in shown["capabilities"] and "projector_info" in shown
    assert re.search(r"top_k +7", shown["parameters"]) and '"\\nUser:"' in shown["parameters"]
    messages, tokenizer = [{"role": "user", "content": "hi"}], AutoTokenizer.from_pretrained(model)
    wanted = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
    rendered = chat(messages=messages, _debug_render_only=True)["_debug_info"]["rendered_template"]
    assert f"<s>{rendered}" == wanted
