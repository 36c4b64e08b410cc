"""Texts through a sentence encoder. Needs transformers, which the extra `dino` brings.

The messages are made up, and the annotators are synthetic.
"""

import numpy as np
import pandas as pd
import torch
from transformers import AutoModel, AutoTokenizer

import retina

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
BATCH_SIZE = 64
WORKERS = 12
ANSWERS_PER_TEXT = 3
CARELESS_SHARE = 0.5  # of the answers, which are drawn at random

OPENINGS = ["Hello, ", "Sorry, but ", "Urgent: ", "Once again, ", "I think ", ""]
PROBLEMS = {
    "billing": ["I was charged twice", "my refund is missing", "the invoice is too high"],
    "delivery": ["my parcel is late", "the courier never came", "the box went to another house"],
    "login": ["I forgot my password", "my account is locked", "I cannot sign in"],
}
ENDINGS = [".", ". Please help.", ". What now?", ". Thank you.", " and I am upset."]


def embed(texts: list[str]) -> torch.Tensor:
    """The mean of each text's token vectors, (N, 384)."""
    tokenizer = AutoTokenizer.from_pretrained(ENCODER)
    encoder = AutoModel.from_pretrained(ENCODER, use_safetensors=True).requires_grad_(False)
    means = []
    for start in range(0, len(texts), BATCH_SIZE):
        batch = texts[start : start + BATCH_SIZE]
        tokens = tokenizer(batch, padding=True, truncation=True, return_tensors="pt")
        vectors = encoder(**tokens).last_hidden_state  # (B, tokens, 384)
        is_real = tokens["attention_mask"][:, :, None]  # and not padding
        means.append((vectors * is_real).sum(1) / is_real.sum(1))
    return torch.cat(means)


def made_up_messages() -> pd.DataFrame:
    rows = []
    for topic, problems in PROBLEMS.items():
        for problem in problems:
            rows += [(start + problem + end, topic) for start in OPENINGS for end in ENDINGS]
    return pd.DataFrame(rows, columns=["text", "topic"])


def synthetic_crowd(topics: pd.Series) -> pd.DataFrame:
    """A row per answer, as crowd-kit has them. A task is a row number."""
    rng = np.random.default_rng(0)
    rows = []
    for task, topic in enumerate(topics):
        for worker in rng.choice(WORKERS, ANSWERS_PER_TEXT, replace=False):
            label = rng.choice(list(PROBLEMS)) if rng.random() < CARELESS_SHARE else topic
            rows.append((task, f"synthetic{worker}", str(label)))
    return pd.DataFrame(rows, columns=["task", "worker", "label"])


messages = made_up_messages()
answers = synthetic_crowd(messages["topic"])

model = retina.RetinaClassifier(method="crossfit").fit(embed(messages["text"].tolist()), answers)

truth = messages["topic"].to_numpy()
print(f"answers right: {np.mean(answers['label'] == truth[answers['task']]):.0%}")
print(f"corrected labels right: {np.mean(model.labels_.sort_index()['label'] == truth):.0%}")
new = ["Why did you take my money again?", "Where is my package?"]
for text, topic in zip(new, model.predict(embed(new)), strict=True):
    print(f"{topic}: {text}")
