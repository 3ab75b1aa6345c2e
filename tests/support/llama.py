"""A real llama.cpp server, with a one-layer model written here that answers "ok" to anything."""

import subprocess
from contextlib import contextmanager, suppress

import gguf
import httpx2
import numpy as np

from tests.support.live import eventually
from tests.support.needs import program
from tests.support.receivers import free_port

WIDTH = 32
TEMPLATE = (
    "{% for tool in tools or [] %}{{ tool | tojson }}\n{% endfor %}"
    "{% for message in messages %}[{{ message.role }}]{{ message.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}[assistant]{% endif %}"
)


def write_model(path):
    """One token for each byte. With attention at zero, each token alone decides the next: anything, o, k, the end."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    tokens = [*map(chr, printable), *map(chr, range(256, 512 - len(printable))), "ÿÿ", "<|endoftext|>"]
    o, k, end = tokens.index("o"), tokens.index("k"), len(tokens) - 1
    embedding, output = np.zeros((2, len(tokens), WIDTH), np.float32)
    embedding[:, 0] = 1
    embedding[[o, k]] = np.eye(WIDTH)[1:3]
    output[[o, k, end]] = 9 * np.eye(WIDTH)[:3]

    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(32768)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_block_count(1)
    writer.add_head_count(1)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.NORMAL] * end + [gguf.TokenType.CONTROL])
    writer.add_token_merges(["ÿ ÿ"])
    writer.add_bos_token_id(end)
    writer.add_eos_token_id(end)
    writer.add_chat_template(TEMPLATE)
    writer.add_tensor("token_embd.weight", embedding)
    writer.add_tensor("output.weight", output)
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        writer.add_tensor(f"{name}.weight", np.ones(WIDTH, np.float32))
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        writer.add_tensor(f"blk.0.{name}.weight", np.zeros((WIDTH, WIDTH), np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@contextmanager
def llama_server(folder, slots="-c 8192 -np 1"):
    """Gives its URL."""
    command = [program("llama-server"), "-m", folder / "ok.gguf"]
    write_model(folder / "ok.gguf")
    port = free_port()
    command += f"--host 127.0.0.1 --port {port} {slots} -t 1 --cache-ram 0 --offline --no-ui".split()
    url = f"http://127.0.0.1:{port}"

    def ready():
        assert server.poll() is None, (folder / "llama.log").read_text()
        with suppress(httpx2.TransportError):
            return httpx2.get(url + "/health", verify=False).is_success

    with (folder / "llama.log").open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as server:
        try:
            eventually(ready)
            yield url
        finally:
            server.kill()
