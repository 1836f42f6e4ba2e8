"""Writes a table of embeddings and labels, and fits a line to it. It needs `pip install torch`."""

import pagescan
import torch

ROWS = """
    select [a, b, c] as embedding, 3 * a - 2 * b + c as label
    from (select sin(value) as a, cos(value * 0.7) as b, sin(value * 1.3) as c from range(100000))
"""

with pagescan.connect() as db:
    db.sql(f"copy ({ROWS}) to 'samples/' options (overwrite true)")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    loader = pagescan.Loader(db, "samples/", batch_size=256, seed=1, device=device)
    model = torch.nn.Linear(3, 1).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    for epoch in range(2):
        for batch in loader:
            loss = torch.nn.functional.mse_loss(model(batch["embedding"].float())[:, 0], batch["label"].float())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch}: loss {loss.item():.6f}")
