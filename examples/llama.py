"""A Llama language model in plain NumPy, run straight from a GGUF file.

    python llama.py MODEL.gguf --prompt "Write a haiku about rain." --temperature 0.7 --seed 1
    python llama.py MODEL.gguf --prompt "The capital of France is" --raw -n 32
    python llama.py MODEL.gguf --ids 504,3575,282 -n 16
    python llama.py MODEL.gguf --bench

Without `@sw.jit` it gives the same answers, slowly. Text needs the `tokenizers` and `jinja2` packages.
"""

import argparse
import json
import time
from functools import partial
from itertools import takewhile
from typing import NamedTuple

import numpy as np

import stridewise as sw

CHUNK = 256  # the most tokens that go through the model at once, which bounds the attention scores
SPECIAL_TOKENS = 3, 4  # GGUF's kinds for control tokens and user-defined ones


# The model


class Layer(NamedTuple):
    """The weights of one layer, by their names in the file. A matrix has a row for each output."""

    attn_norm: np.ndarray
    attn_q: sw.Tensor
    attn_k: sw.Tensor
    attn_v: sw.Tensor
    attn_output: sw.Tensor
    ffn_norm: np.ndarray
    ffn_gate: sw.Tensor
    ffn_up: sw.Tensor
    ffn_down: sw.Tensor


def rms_norm(x, weight, epsilon):
    return x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + epsilon) * weight


def silu(x):
    return x / (1 + np.exp(-x))


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def rotate(x, turns):
    """Rotary embeddings: a token's position turns each pair of its features, by an angle of its own."""
    a, b, cos, sin = x[..., ::2], x[..., 1::2], turns[:, None, 0], turns[:, None, 1]
    return np.stack([a * cos - b * sin, a * sin + b * cos], axis=-1).reshape(x.shape)


def attention(layer, x, cache, turns, start):
    keys, values = cache  # each is (heads, context, size), and each head serves a group of query heads
    heads, _, size = keys.shape
    count = len(x)
    stop = start + count
    q, k, v = ((x @ w.T).reshape(count, -1, size) for w in (layer.attn_q, layer.attn_k, layer.attn_v))
    keys[:, start:stop] = rotate(k, turns[start:stop]).swapaxes(0, 1)
    values[:, start:stop] = v.swapaxes(0, 1)

    q = rotate(q, turns[start:stop]).reshape(count, heads, -1, size).transpose(1, 2, 0, 3)
    scores = q @ keys[:, None, :stop].swapaxes(2, 3) * size**-0.5
    visible = np.arange(stop) <= np.arange(start, stop)[:, None]
    mixed = softmax(np.where(visible, scores, -np.inf)) @ values[:, None, :stop]
    return mixed.transpose(2, 0, 1, 3).reshape(count, -1) @ layer.attn_output.T


def feed_forward(layer, x):
    return (silu(x @ layer.ffn_gate.T) * (x @ layer.ffn_up.T)) @ layer.ffn_down.T


@sw.jit
def embed(table, ids):
    return table[ids].astype(np.float32)


@sw.jit
def apply_layer(layer, x, cache, turns, start, epsilon):
    """`x` has a row for each new token, and `start` tokens came before them."""
    x = x + attention(layer, rms_norm(x, layer.attn_norm, epsilon), cache, turns, start)
    return x + feed_forward(layer, rms_norm(x, layer.ffn_norm, epsilon))


@sw.jit
def predict(table, norm, x, epsilon):
    return rms_norm(x, norm, epsilon) @ table.T


class Llama:
    """A model's weights, and a cache of keys and values for `context` tokens."""

    def __init__(self, file, context):
        settings, shapes = describe(file)
        if context > settings.context:
            raise ValueError(f"{context} tokens do not fit in the model's context of {settings.context}")
        check_tensors(file.tensors, shapes)
        tensors, self.epsilon = file.tensors, settings.epsilon
        self.table, self.norm = tensors["token_embd.weight"], tensors["output_norm.weight"]
        self.output = tensors.get("output.weight", self.table)
        self.layers = [
            Layer(*(tensors[f"blk.{number}.{name}.weight"] for name in Layer._fields))
            for number in range(settings.layers)
        ]
        self.cache = np.zeros((settings.layers, 2, settings.heads, context, settings.size), np.float32)
        speeds = settings.base ** -(np.arange(0, settings.size, 2) / settings.size)
        speeds /= tensors.get("rope_freqs.weight", 1)
        angles = np.outer(np.arange(context), speeds)
        self.turns = np.stack([np.cos(angles), np.sin(angles)], axis=1).astype(np.float32)

    def logits(self, ids, start=0):
        """For the token after `ids`, which follow the first `start` tokens in the cache."""
        if start + len(ids) > len(self.turns):
            raise ValueError(f"{start + len(ids)} tokens do not fit in a context of {len(self.turns)}")
        if not len(ids):
            raise ValueError("the prompt is empty")
        if wrong := [token for token in ids if not 0 <= token < len(self.table)]:
            raise ValueError(f"the token id {wrong[0]} is out of range: the vocabulary has {len(self.table)} tokens")
        for first in range(0, len(ids), CHUNK):
            x = embed(self.table, np.array(ids[first : first + CHUNK]))
            for layer, cache in zip(self.layers, self.cache):
                x = apply_layer(layer, x, cache, self.turns, start + first, self.epsilon)
        return predict(self.output, self.norm, x[-1], self.epsilon)

    def generate(self, ids, count, choose=np.argmax):
        """Yield the next token, `count` times. By default it is the likeliest."""
        start = 0
        for _ in range(count):
            token = int(choose(self.logits(ids, start)))
            yield token
            ids, start = [token], start + len(ids)


def sample(logits, temperature, top_p, rng):
    """Draw from the fewest likeliest tokens whose chances add up to `top_p`."""
    order = np.argsort(-logits)
    with np.errstate(over="ignore"):  # a tiny temperature leaves only the likeliest
        totals = np.cumsum(np.exp((logits[order] - logits.max()).astype(float) / temperature))
    last = np.searchsorted(totals, top_p * totals[-1])
    return order[np.searchsorted(totals, rng.random() * totals[last])]


# The file


class Settings(NamedTuple):
    layers: int
    heads: int  # of keys and values
    size: int  # of a head
    context: int
    epsilon: float
    base: float  # of the rotary wavelengths


def describe(file):
    """The model's settings, and the shape that each of its tensors must have."""
    if (architecture := file.metadata.get("general.architecture")) != "llama":
        raise ValueError(f"the architecture is {architecture!r}, and only 'llama' is known")

    def setting(key, default=None, kinds=int):
        value = file.metadata.get(f"llama.{key}", default)
        if not isinstance(value, kinds) or not value > 0:
            raise ValueError(f"llama.{key} must be a positive number, but it is {value!r:.40}")
        return value

    width, hidden, queries = map(setting, ("embedding_length", "feed_forward_length", "attention.head_count"))
    heads, size = setting("attention.head_count_kv", queries), setting("attention.key_length", width // queries)
    scaling = file.metadata.get("llama.rope.scaling.type", "none")
    if setting("rope.dimension_count", size) != size or size % 2 or scaling != "none":
        raise ValueError("only plain rotary embeddings over whole heads are known")
    if queries % heads:
        raise ValueError(f"{queries} query heads can't share {heads} key heads")
    if (layers := setting("block_count")) > len(file.tensors):
        raise ValueError(f"llama.block_count is {layers}, but the file has only {len(file.tensors)} tensors")
    epsilon = setting("attention.layer_norm_rms_epsilon", kinds=float)
    base = setting("rope.freq_base", 10000, kinds=float | int)

    table = (*np.shape(file.tensors.get("token_embd.weight"))[:1], width)
    q, kv, up = (queries * size, width), (heads * size, width), (hidden, width)
    layer = Layer((width,), q, kv, kv, q[::-1], (width,), up, up, up[::-1])._asdict()
    shapes = {"token_embd": table, "output_norm": (width,)}
    shapes |= {f"blk.{number}.{name}": shape for number in range(layers) for name, shape in layer.items()}
    optional = {"output": table, "rope_freqs": (size // 2,)}
    shapes |= {name: shape for name, shape in optional.items() if f"{name}.weight" in file.tensors}
    settings = Settings(layers, heads, size, setting("context_length"), epsilon, base)
    return settings, {f"{name}.weight": shape for name, shape in shapes.items()}


def check_tensors(tensors, shapes):
    for name in shapes | tensors:
        if name not in tensors or name not in shapes:
            raise ValueError(f"the tensor {name} is {'missing' if name in shapes else 'no part of a plain Llama'}")
        if tensors[name].shape != shapes[name]:
            raise ValueError(f"the tensor {name} has the shape {tensors[name].shape}, not {shapes[name]}")


def tokenizer_of(metadata):
    """The file's byte-level BPE, in the terms of the `tokenizers` package."""
    from tokenizers import Tokenizer

    words = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    splitters = {"gpt-2": [words], "smollm": [{"type": "Digits", "individual_digits": True}, words]}
    model, splitter = metadata.get("tokenizer.ggml.model"), metadata.get("tokenizer.ggml.pre", "gpt-2")
    if model != "gpt2" or splitter not in list(splitters):
        raise ValueError(f"the tokenizer {model!r} with the splitter {splitter!r} is not known: use --ids")
    tokens, kinds, merges = (metadata.get(f"tokenizer.ggml.{key}", []) for key in ("tokens", "token_type", "merges"))
    description = {
        "version": "1.0",
        "model": {"type": "BPE", "vocab": {token: number for number, token in enumerate(tokens)}, "merges": merges},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": splitters[splitter]},
        "decoder": words,
    }
    try:
        tokenizer = Tokenizer.from_str(json.dumps(description))
        tokenizer.add_special_tokens([token for token, kind in zip(tokens, kinds) if kind in SPECIAL_TOKENS])
        return tokenizer.compile()
    except (TypeError, ValueError) as error:
        raise ValueError(f"the file's tokenizer is corrupt: {error}") from None


def special_token(metadata, name):
    """The id and the text of a token such as "bos", or None and no text."""
    number, tokens = metadata.get(f"tokenizer.ggml.{name}_token_id"), metadata.get("tokenizer.ggml.tokens", [])
    if number is not None and (not isinstance(number, int) or not 0 <= number < len(tokens)):
        raise ValueError(f"tokenizer.ggml.{name}_token_id must be an integer below {len(tokens)}, not {number!r:.40}")
    return number, "" if number is None else tokens[number]


def as_chat(metadata, message):
    """A user's message as the model was trained to see it. The template is a stranger's code, hence the sandbox."""
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    def raise_exception(reason):
        raise ValueError(reason)

    jinja = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"])
    jinja.globals |= {"raise_exception": raise_exception, "strftime_now": time.strftime, "add_generation_prompt": True}
    jinja.globals |= {f"{name}_token": special_token(metadata, name)[1] for name in ("bos", "eos")}
    try:
        template = jinja.from_string(metadata["tokenizer.chat_template"])
        text = template.render(messages=[{"role": "user", "content": message}])
        if not text.strip():
            raise ValueError("it gives no text")
    except Exception as error:  # a template can raise whatever Python can
        cause = " ".join(str(error).split()) or type(error).__name__
        raise ValueError(f"the file's chat template is broken: {cause:.200}. Use --raw to do without it") from None
    return text


# The command


def write_text(file, prompt, count, choose, raw):
    """The model's answer if the file has a chat template, and otherwise the prompt and its continuation."""
    metadata, tokenizer = file.metadata, tokenizer_of(file.metadata)
    if prompt != prompt.encode(errors="replace").decode():
        raise ValueError("the prompt is not valid UTF-8")
    chats = "tokenizer.chat_template" in metadata and not raw
    ids = list(tokenizer.encode(as_chat(metadata, prompt) if chats else prompt).ids)
    if metadata.get("tokenizer.ggml.add_bos_token"):
        first, _ = special_token({"tokenizer.ggml.bos_token_id": 1} | metadata, "bos")
        ids = ids if ids[:1] == [first] else [first, *ids]  # a template may have written it already
    ends = [special_token(metadata, name)[0] for name in ("eos", "eot")]
    model, stream = Llama(file, len(ids) + count - 1), tokenizer.decode_stream(ids)
    print("" if chats else prompt, end="", flush=True)
    for token in takewhile(lambda token: token not in ends, model.generate(ids, count, choose)):
        print(stream.step(token) or "", end="", flush=True)
    print()


def tokens_per_second(model, batches, repeats=3):
    """From an empty cache. As in llama-bench, a first run warms up, and nothing is sampled."""
    seconds = []
    for _ in range(1 + repeats):
        began, start = time.perf_counter(), 0
        for batch in batches:
            model.logits(batch, start)
            start += len(batch)
        seconds.append(time.perf_counter() - began)
    return round(start / min(seconds[1:]), 1)


def bench(file):
    model = Llama(file, 512)
    ids = [token % len(model.table) for token in range(100, 612)]
    return {"pp512": tokens_per_second(model, [ids]), "tg128": tokens_per_second(model, [[i] for i in ids[:128]])}


def id_list(text):
    return [int(token) for token in text.split(",")]


def main(arguments=None):
    parser = argparse.ArgumentParser(description="Run a Llama model from a GGUF file.")
    parser.add_argument("model", help="the GGUF file")
    task = parser.add_mutually_exclusive_group(required=True)
    task.add_argument("--prompt", help="answer this text, or continue it if the file has no chat template")
    task.add_argument("--ids", type=id_list, help="continue these token ids, such as 1,2,3, and print the new ones")
    task.add_argument("--bench", action="store_true", help="print pp512 and tg128, in tokens a second")
    parser.add_argument("-n", type=int, default=64, help="the number of tokens to generate (default: %(default)s)")
    parser.add_argument("--raw", action="store_true", help="continue the prompt, with no chat template")
    parser.add_argument("--temperature", type=float, default=0, help="above 0, sample (default: take the likeliest)")
    parser.add_argument("--top-p", type=float, default=1, help="sample among the likeliest that have this much chance")
    parser.add_argument("--seed", type=int, help="makes sampling repeatable")
    parser.add_argument("--activations", choices=["float32", "int8"], default="float32", help="int8 rounds, like ggml")
    args = parser.parse_args(arguments)
    if args.n < 1:
        parser.error("-n must be at least 1")
    if not args.temperature >= 0:
        parser.error("--temperature must be at least 0")
    if not 0 < args.top_p <= 1:
        parser.error("--top-p must be above 0, and at most 1")
    if (args.seed or 0) < 0:
        parser.error("--seed must be at least 0")
    draw = partial(sample, temperature=args.temperature, top_p=args.top_p, rng=np.random.default_rng(args.seed))
    choose = draw if args.temperature else np.argmax
    try:
        file = sw.gguf.load(args.model, activations=args.activations)
        if args.bench:
            print(json.dumps({"activations": args.activations, **bench(file)}))
        elif args.ids:
            print(json.dumps(list(Llama(file, len(args.ids) + args.n - 1).generate(args.ids, args.n, choose))))
        else:
            write_text(file, args.prompt, args.n, choose, args.raw)
    except (OSError, ValueError, ImportError) as error:
        parser.exit(2, f"{parser.prog}: {error}\n")


if __name__ == "__main__":
    main()
