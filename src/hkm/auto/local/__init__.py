"""The local reading: a few templates, learned from the labels, that are sought all over an image or a series.

A mean over positions drowns a small thing. Here each output has a template on fine feature maps, and its responses
are pooled by Mex, a soft maximum. `recipe.py` tries that beside a kind's own, global reading and joins the two.
"""
