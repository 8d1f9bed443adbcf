"""Small random models of each family, each with the kind of tokenizer that its family has."""

import json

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
            "vocab_size": len(tokenizer),
            "pad_token_id": tokenizer.pad_token_id,
            "hidden_size": 48,
            "intermediate_size": 80,
            "num_hidden_layers": 3,
            "num_attention_heads": 4,
            "max_position_embeddings": MAX_TOKENS + 2 * is_like_roberta,
            "type_vocab_size": 1 if is_like_roberta else 2,
            "num_labels": 1,
            **settings,
        },
    )
    torch.manual_seed(0)
    kind = transformers.AutoModelForSequenceClassification if head else transformers.AutoModel
    model = kind.from_config(config)
    with torch.no_grad():
        # Fresh biases are zero and fresh weights tiny, which would hide most mistakes.
        for parameter in model.parameters():
            parameter += 0.15 * torch.randn_like(parameter)
    model.to(getattr(torch, dtype)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def _train_tokenizer(family):
    import tokenizers
    import transformers

    options = {"vocab_size": 400, "show_progress": False}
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
