"""examples/llama.py on tiny models, judged by a slow float64 model that is written another way."""

import importlib.util
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from gguf_samples import KINDS, block_of, dequantized, random_bytes, write

import stridewise as sw

PATH = Path(__file__).parents[2] / "examples" / "llama.py"
spec = importlib.util.spec_from_file_location("llama", PATH)
llama = importlib.util.module_from_spec(spec)
spec.loader.exec_module(llama)

WIDTH, HIDDEN, QUERIES, HEADS, SIZE, LAYERS = 256, 512, 6, 2, 32, 2
PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
TOKENS = ["<end>", "th", "Ġth", *map(chr, PRINTABLE), *map(chr, range(256, 512 - len(PRINTABLE)))]
SETTINGS = {
    "llama.block_count": LAYERS,
    "llama.context_length": 600,
    "llama.embedding_length": WIDTH,
    "llama.feed_forward_length": HIDDEN,
    "llama.attention.head_count": QUERIES,
    "llama.attention.head_count_kv": HEADS,
    "llama.attention.key_length": SIZE,
    "llama.attention.layer_norm_rms_epsilon": 1e-5,
    "llama.rope.freq_base": 1000.0,
    "tokenizer.ggml.model": "gpt2",
    "tokenizer.ggml.pre": "smollm",
    "tokenizer.ggml.tokens": TOKENS,
    "tokenizer.ggml.token_type": [3] + [1] * (len(TOKENS) - 1),
    "tokenizer.ggml.merges": ["t h", "Ġ th"],
    "tokenizer.ggml.eos_token_id": 0,
}
MATRICES = {
    "attn_q": (QUERIES * SIZE, WIDTH),
    "attn_k": (HEADS * SIZE, WIDTH),
    "attn_v": (HEADS * SIZE, WIDTH),
    "attn_output": (WIDTH, QUERIES * SIZE),
    "ffn_gate": (HIDDEN, WIDTH),
    "ffn_up": (HIDDEN, WIDTH),
    "ffn_down": (WIDTH, HIDDEN),
}


def tiny_model(path, kind, settings=(), tensors=(), architecture="llama"):
    """Writes a file, and returns its weights in float64. A tensor that is given as None is left out."""
    rng = np.random.default_rng(0)

    def matrix(shape):
        name = "Q5_0" if kind in KINDS and block_of(kind) > 32 and shape[1] % 256 else kind  # as llama-quantize does
        return (name, random_bytes(name, shape, rng)) if kind in KINDS else (rng.normal(0, 0.1, shape)).astype(kind)

    made = {name: matrix((len(TOKENS), WIDTH)) for name in ("token_embd", "output")}
    norms = ["output_norm", *(f"blk.{n}.{part}_norm" for n in range(LAYERS) for part in ("attn", "ffn"))]
    made |= {name: rng.uniform(0.5, 1.5, WIDTH).astype(np.float32) for name in norms}
    made |= {f"blk.{n}.{name}": matrix(shape) for n in range(LAYERS) for name, shape in MATRICES.items()}
    made = {name: x for name, x in (made | dict(tensors)).items() if x is not None}

    def fill(writer):
        add = {int: writer.add_uint32, float: writer.add_float32, str: writer.add_string, list: writer.add_array}
        for key, value in (SETTINGS | dict(settings)).items():
            add[type(value)](key, value)

    write(path, {f"{name}.weight": x for name, x in made.items()}, fill, architecture)
    return {name: (dequantized(*x) if isinstance(x, tuple) else x).astype(float) for name, x in made.items()}


def expected_logits(weights, ids):
    """After each token, with no cache and a head at a time."""

    def normed(x, name):
        return x * weights[name] / np.sqrt((x**2).mean(1, keepdims=True) + 1e-5)

    def heads(x):
        return np.split(x, x.shape[1] // SIZE, axis=1)

    speeds = 1000.0 ** (-np.arange(SIZE // 2) * 2 / SIZE) / weights.get("rope_freqs", 1)
    turns = np.exp(1j * np.arange(len(ids))[:, None] * speeds)
    x = weights["token_embd"][ids]
    for n in range(LAYERS):
        w = {name: weights[f"blk.{n}.{name}"].T for name in MATRICES}
        y = normed(x, f"blk.{n}.attn_norm")
        q, k = ([head.view(complex) * turns for head in heads(y @ w[name])] for name in ("attn_q", "attn_k"))
        v, mixed = heads(y @ w["attn_v"]), []
        for number, query in enumerate(q):
            shared = number * HEADS // QUERIES
            scores = np.where(np.tri(len(ids)), (query @ k[shared].conj().T).real / np.sqrt(SIZE), -np.inf)
            odds = np.exp(scores - scores.max(1, keepdims=True))
            mixed.append(odds / odds.sum(1, keepdims=True) @ v[shared])
        x = x + np.hstack(mixed) @ w["attn_output"]
        y = normed(x, f"blk.{n}.ffn_norm")
        gate = y @ w["ffn_gate"]
        x = x + (gate * (1 + np.tanh(gate / 2)) / 2 * (y @ w["ffn_up"])) @ w["ffn_down"]
    return normed(x, "output_norm") @ weights.get("output", weights["token_embd"]).T


@pytest.fixture(autouse=True)
def no_traces():
    """A function that has met many kinds of model would give up compiling."""
    sw.clear_caches()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "tiny.gguf"


def assert_logits_match(path, weights, prompt, tolerance=1e-4, **options):
    ids = np.random.default_rng(1).integers(0, len(TOKENS), prompt + 2).tolist()
    model, want = llama.Llama(sw.gguf.load(path, **options), len(ids)), expected_logits(weights, ids)[-3:]
    got = [model.logits(ids[:prompt]), *(model.logits([ids[place]], place) for place in (prompt, prompt + 1))]
    np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * abs(want).max())


@pytest.mark.parametrize("kind", ["float16", *KINDS])
def test_logits_of_a_prompt_and_then_of_single_tokens(path, kind):
    assert_logits_match(path, tiny_model(path, kind), 20)


def test_a_long_prompt_with_tied_embeddings_and_slowed_rotations(path):
    tensors = {"output": None, "rope_freqs": np.linspace(1, 8, SIZE // 2, dtype=np.float32)}
    assert_logits_match(path, tiny_model(path, "Q8_0", tensors=tensors), llama.CHUNK + 5)


def test_int8_activations_are_close(path):
    assert_logits_match(path, tiny_model(path, "Q4_0"), 20, tolerance=0.05, activations="int8")


@pytest.mark.parametrize("prompt", [[7], [7, 8, 9]])
def test_nothing_is_traced_or_compiled_after_the_third_token(path, prompt):
    tiny_model(path, "Q8_0")
    counts = [sw.stats() for _ in llama.Llama(sw.gguf.load(path), 600).generate(prompt, 590)]
    assert counts[2] == counts[-1]


def test_the_command_prints_greedy_ids(path):
    weights, ids = tiny_model(path, "Q8_0"), [5, 6, 7]
    run = subprocess.run([sys.executable, PATH, path, "--ids", "5,6,7", "-n", "6"], capture_output=True, text=True)
    for _ in range(6):
        ids.append(int(expected_logits(weights, ids)[-1].argmax()))
    assert (json.loads(run.stdout.splitlines()[-1]), run.stderr) == (ids[3:], "")


def test_the_command_streams_text(path, capsys):
    tiny_model(path, "Q8_0")
    file = sw.gguf.load(path)
    tokenizer = llama.tokenizer_of(file.metadata)
    ids = list(tokenizer.encode("<end>é th12").ids)
    assert [TOKENS[number] for number in ids] == ["<end>", "Ã", "©", "Ġth", "1", "2"]
    following = tokenizer.decode(list(llama.Llama(file, 20).generate(ids, 12))).rstrip("\ufffd")
    llama.main([str(path), "--prompt", "<end>é th12", "-n", "12"])
    assert capsys.readouterr().out == f"<end>é th12{following}\n"


def test_a_prompt_goes_through_the_chat_template(path, capsys):
    template = "{% for m in messages %}\n{{ eos_token + m.role }}:{{ m.content }}\n  {% endfor %}\n{{ 'me:' }}"
    tiny_model(path, "Q8_0", {"tokenizer.chat_template": template})
    chat = "<end>user:{{ th }}\nme:"
    assert llama.as_chat(sw.gguf.load(path).metadata, "{{ th }}") == chat
    llama.main([str(path), "--prompt", "{{ th }}", "-n", "8"])
    answer = capsys.readouterr().out
    llama.main([str(path), "--prompt", chat, "--raw", "-n", "8"])
    assert answer.strip() and capsys.readouterr().out == chat + answer


@pytest.mark.parametrize(
    ("temperature", "top_p", "odds"), [(1, 1, [1, 5, 0, 4]), (0.5, 1, [1, 25, 0, 16]), (1, 0.6, [0, 5, 0, 4])]
)
def test_sampling_follows_the_chances(temperature, top_p, odds):
    logits, rng = np.log(np.float32([1, 5, 1e-30, 4])) + 200, np.random.default_rng(0)
    counts = np.bincount([llama.sample(logits, temperature, top_p, rng) for _ in range(3000)], minlength=4)
    np.testing.assert_allclose(counts / 3000, np.divide(odds, sum(odds)), atol=0.025)


def test_a_seed_repeats_a_sample(path, capsys):
    tiny_model(path, "Q8_0")
    for seed in "112":
        llama.main([str(path), "--ids", "5", "-n", "9", "--temperature", "5", "--seed", seed])
    first, again, other = capsys.readouterr().out.splitlines()
    assert first == again != other


def test_the_command_reports_its_speed(path, capsys):
    tiny_model(path, "Q8_0")
    llama.main([str(path), "--bench"])
    assert json.loads(capsys.readouterr().out).keys() == {"activations", "pp512", "tg128"}


@pytest.mark.parametrize(
    ("changes", "arguments", "message"),
    [
        ({}, "--ids 1,259", "token id 259 is out of range"),
        ({}, "--ids=-1", "token id -1 is out of range"),
        ({}, "--ids " + ",".join("1" * 601) + " -n 1", "601 tokens do not fit in the model's context of 600"),
        ({}, "--ids 1 -n 0", "at least 1"),
        ({}, "--ids 1 --temperature nan", "--temperature must be at least 0"),
        ({}, "--ids 1 --top-p 0", "--top-p must be above 0"),
        *(
            ({"settings": {"tokenizer.chat_template": template}}, "--prompt a", f"chat template is broken: {cause}")
            for template, cause in [
                ("{% for %}", "Expected an expression"),
                ("{{ messages.__class__.__mro__ }}", "access to attribute '__class__'"),
                ("{{ raise_exception('no\nusers') }}", "no users"),
                ("{# #}", "it gives no text"),
            ]
        ),
        ({}, "--prompt=", "the prompt is empty"),
        ({}, "--prompt caf\udcff", "not valid UTF-8"),
        (
            {"settings": {"tokenizer.ggml.add_bos_token": 1, "tokenizer.ggml.bos_token_id": "a"}},
            "--prompt a",
            "bos_token_id must be an integer",
        ),
        ({"architecture": "mamba"}, "--ids 1", "the architecture is 'mamba'"),
        ({"settings": {"llama.attention.head_count": 0}}, "--ids 1", "head_count must be a positive number"),
        ({"settings": {"llama.block_count": 2**31}}, "--ids 1", "block_count is 2147483648"),
        ({"settings": {"llama.rope.scaling.type": "yarn"}}, "--ids 1", "only plain rotary"),
        ({"settings": {"tokenizer.ggml.model": "llama"}}, "--prompt a", "use --ids"),
        ({"settings": {"tokenizer.ggml.merges": ["no such"]}}, "--prompt a", "tokenizer is corrupt"),
        ({"tensors": {"token_embd": None}}, "--ids 1", "token_embd.weight is missing"),
        ({"tensors": {"blk.1.ffn_up": None}}, "--ids 1", "blk.1.ffn_up.weight is missing"),
        ({"tensors": {"blk.0.extra": np.ones(3, "f")}}, "--ids 1", "blk.0.extra.weight is no part"),
        ({"tensors": {"output_norm": np.ones(3, "f")}}, "--ids 1", "has the shape (3,), not (256,)"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_bad_input_gets_one_clear_line(path, capsys, changes, arguments, message):
    tiny_model(path, "float16", **changes)
    with pytest.raises(SystemExit, match="2"):
        llama.main([str(path), *arguments.split()])
    assert message in capsys.readouterr().err.splitlines()[-1]


def test_a_truncated_model_gets_one_clear_line(path, capsys):
    tiny_model(path, "float16")
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(SystemExit, match="2"):
        llama.main([str(path), "--ids", "1"])
    assert "truncated" in capsys.readouterr().err
