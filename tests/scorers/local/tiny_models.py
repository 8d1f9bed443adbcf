"""Small random models of each family, each with the kind of tokenizer that its family has."""

import json
import shutil
import string
from itertools import pairwise

from tests.scorers.local.samples import QUERY, TEXTS, filler

MAX_TOKENS = 64

_CORPUS = [QUERY, *TEXTS, filler(50), "< / s > [ ] SEP CLS pad mask"]


def save_tiny_model(folder, family, dtype="float32", head=True, **settings):
    import torch
    import transformers

    is_like_roberta = "roberta" in family
    tokenizer = _train_tokenizer(family)
    config = transformers.AutoConfig.for_model(
        family,
        **{
            "vocab_size": len(tokenizer) + 2 * (not head),  # room for ColBERT's markers
            "pad_token_id": tokenizer.pad_token_id,
            "hidden_size": 48,
            "intermediate_size": 80,
            "num_hidden_layers": 3,
            "num_attention_heads": 4,
            "max_position_embeddings": MAX_TOKENS + 2 * is_like_roberta,
            "type_vocab_size": 1 if is_like_roberta else 2,
            "num_labels": 1,
            **({"local_attention": 12} if family == "modernbert" else {}),
            **settings,
        },
    )
    torch.manual_seed(0)
    kind = transformers.AutoModelForSequenceClassification if head else transformers.AutoModel
    model = shaken(kind.from_config(config))
    model.to(getattr(torch, dtype)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def _train_tokenizer(family):
    import tokenizers
    import transformers

    options = {"vocab_size": 400, "show_progress": False}
    if family == "modernbert":
        names = ("cls", "sep", "pad", "mask", "unk")
        controls = {f"{name}_token": f"[{name.upper()}]" for name in names}
        trained = tokenizers.ByteLevelBPETokenizer()
        trained.train_from_iterator(_CORPUS, special_tokens=[*controls.values()], **options)
        trained.post_processor = tokenizers.processors.TemplateProcessing(
            "[CLS] $A [SEP]", "[CLS] $A [SEP] $B [SEP]", [("[CLS]", 0), ("[SEP]", 1)]
        )
        return transformers.PreTrainedTokenizerFast(
            tokenizer_object=tokenizers.Tokenizer.from_str(trained.to_str()),
            model_max_length=MAX_TOKENS,
            model_input_names=["input_ids", "attention_mask"],
            **controls,
        )

    if "roberta" not in family:
        trained = tokenizers.BertWordPieceTokenizer()
        trained.train_from_iterator(_CORPUS, min_frequency=1, **options)
        return transformers.BertTokenizer(vocab=trained.get_vocab(), model_max_length=MAX_TOKENS)

    options["special_tokens"] = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    if family == "roberta":
        trained = tokenizers.ByteLevelBPETokenizer()
        trained.train_from_iterator(_CORPUS, **options)
        model = json.loads(trained.to_str())["model"]
        merges = [tuple(merge) for merge in model["merges"]]
        return transformers.RobertaTokenizer(
            vocab=model["vocab"], merges=merges, model_max_length=MAX_TOKENS
        )

    trained = tokenizers.SentencePieceUnigramTokenizer()
    trained.train_from_iterator(_CORPUS, unk_token="<unk>", **options)
    pieces = [tuple(piece) for piece in json.loads(trained.to_str())["model"]["vocab"]]
    return transformers.XLMRobertaTokenizer(vocab=pieces, model_max_length=MAX_TOKENS)


RERANKER_TEMPLATE = (
    "{%- set said = namespace(system='Find the answer') -%}"
    "{%- for each in messages if each.role == 'system' -%}"
    "{%- set said.system = each.content -%}{%- endfor -%}"
    "<|im_start|>system\nAnswer yes or no.<|im_end|>\n<|im_start|>user\n"
    "<Instruct>: {{ said.system }}\n"
    "<Query>: {{ (messages | selectattr('role', 'eq', 'query') | first).content }}\n"
    "<Document>: {{ (messages | selectattr('role', 'eq', 'document') | first).content }}"
    "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n\n"
)


def save_tiny_qwen(folder, kind, template=RERANKER_TEMPLATE):
    """Laid out as Qwen3-Reranker is, with its kind of tokenizer."""
    import torch
    import transformers

    specials = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    corpus = [*_CORPUS, *["yes\nno\nsky?\n blue.\n"] * 30]
    tokenizer = transformers.Qwen2Tokenizer().train_new_from_iterator(
        corpus, 500, new_special_tokens=specials[1:], show_progress=False
    )
    tokenizer.add_tokens(["<think>", "</think>"])
    tokenizer.chat_template, tokenizer.model_max_length = template, 400
    sizes = {"hidden_size": 48, "intermediate_size": 80, "num_hidden_layers": 2, "head_dim": 12}
    config = transformers.Qwen3Config(
        vocab_size=len(tokenizer),
        pad_token_id=tokenizer.pad_token_id,
        num_attention_heads=4,
        num_key_value_heads=2,
        num_labels=1,
        tie_word_embeddings=True,
        **sizes,
    )
    torch.manual_seed(0)
    shaken(getattr(transformers, f"Qwen3For{kind}")(config)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def save_as_ettin(trunk, folder, pooling="cls", activation="GELU"):
    import torch
    from sentence_transformers import CrossEncoder
    from sentence_transformers.sentence_transformer import modules

    head = [
        modules.Pooling(48, pooling),
        modules.Dense(48, 48, bias=False, activation_function=getattr(torch.nn, activation)()),
        modules.LayerNorm(48),
        modules.Dense(48, 1, activation_function=torch.nn.Identity(), module_output_name="scores"),
    ]
    CrossEncoder(modules=[modules.Transformer(str(trunk)), *map(shaken, head)]).save(str(folder))
    return folder


def save_as_pylate(trunk, folder, widths=(48, 16), residual=False, **settings):
    """The files that PyLate's `ColBERT.save` writes, around a trunk that has room for markers."""
    import transformers
    from sentence_transformers.sentence_transformer.modules import Dense

    shutil.copytree(trunk, folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens(["[Q] ", "[D] "])
    tokenizer.save_pretrained(folder)
    modules = [{"path": "", "type": "sentence_transformers.models.Transformer"}]
    for number, (inputs, outputs) in enumerate(pairwise(widths), 1):
        (path := folder / f"{number}_Dense").mkdir()
        options = {"bias": False, "activation_function": None, "use_residual": residual}
        shaken(Dense(inputs, outputs, **options)).save(str(path))
        config = json.loads((path / "config.json").read_bytes())
        del config["module_input_name"], config["module_output_name"]
        (path / "config.json").write_text(json.dumps(config))
        modules.append({"path": path.name, "type": "pylate.models.Dense.Dense"})
    files = {
        "modules.json": [{"idx": at, "name": str(at), **each} for at, each in enumerate(modules)],
        "sentence_bert_config.json": {"max_seq_length": 31, "do_lower_case": False},
        "config_sentence_transformers.json": {
            "model_type": "ColBERT",
            "query_prefix": "[Q] ",
            "document_prefix": "[D] ",
            "query_length": 24,
            "document_length": 60,
            "attend_to_expansion_tokens": False,
            "skiplist_words": list(string.punctuation),
            **settings,
        },
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    return folder


def shaken(model):
    """Fresh biases are zero and fresh weights tiny, which would hide most mistakes."""
    for parameter in model.parameters():
        parameter.data += 0.15 * parameter.data.clone().normal_()
    return model
