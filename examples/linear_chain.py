"""Fuse a 4→2→4 chain. The 4×4 result looks invertible, and the analyzer knows that it is not."""

import numpy as np

import fusionverify as fv

W1 = np.array([[1, 0], [0, 1], [1, 1], [2, -1]], np.float32)
b1 = np.array([0.5, -1], np.float32)
W2 = np.array([[1, 2, 0, -1], [0, 1, 3, 2]], np.float32)
b2 = np.array([1, -0.5, 0.25, 2], np.float32)
x = np.array([[1, 2, 3, 4], [-1, 0.5, 2, -2]], np.float32)

chain = fv.linear_chain([W1, W2], [b1, b2])
fused = fv.fuse_linear(chain)
print(fused)
print(fv.check(chain, fused))
print("middle:", (x @ W1 + b1).tolist())
print("output:", (x @ fused.weights["W_fused"] + fused.weights["b_fused"]).tolist())
print("parameters:", fv.cost(chain).parameters, "before and", fv.cost(fused).parameters, "after")
for name, fact in fv.analyze(fused).items():
    print(f"{name} = {fact.value} ({fact.level}: {fact.source})")
