import math

import pytest
import torch

from keyhop import KeyhopError
from keyhop.export.recipe import Recipe
from keyhop.models.aggregation import DeformAlign, PixelAggregation
from keyhop.models.detr import load_detr
from keyhop.models.relations import GraphLayer, ObjectAggregation
from keyhop.models.tsfa import load_tsfa, save_tsfa, tsfa_for, untrained_tsfa
from keyhop.models.votes import Proposals, ProposalVote
from keyhop.options import SHIPPED_TSFA_WEIGHTS, SHIPPED_WEIGHTS


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def test_an_untrained_alignment_reads_where_its_guess_points():
    support, shifts = torch.randn(1, 8, 6, 7), torch.tensor([1.0, -2.0]).view(1, 2, 1, 1).expand(1, 2, 6, 7)
    aligned = DeformAlign(8, 4)(support, torch.randn(1, 8, 6, 7), shifts)
    torch.testing.assert_close(aligned[..., :-1, 2:], support[..., 1:, :-2], atol=1e-5, rtol=0)


def test_untrained_aggregation_leaves_a_still_scene_and_proposals_alone():
    features = torch.randn(2, 8, 5, 6)
    fused = PixelAggregation(8, 4, 4)(features, features[:, None].expand(-1, 4, -1, -1, -1))
    torch.testing.assert_close(fused, features, atol=1e-4, rtol=0)
    proposals, boxes = torch.randn(1, 3, 8), torch.rand(1, 3, 4)
    torch.testing.assert_close(
        ObjectAggregation(8)(proposals, boxes, proposals, boxes, torch.ones(1, 3)), proposals
    )


def test_a_graph_layer_follows_equations_4_6_and_7():
    layer, nodes, supports, position = (
        GraphLayer(6, 4, 5),
        torch.randn(3, 6),
        torch.randn(7, 6),
        torch.rand(3, 7),
    )
    weights = position * torch.exp(layer.alpha(nodes) @ layer.beta(supports).T / math.sqrt(4))
    expected = weights / weights.sum(1, keepdim=True) @ supports @ layer.weight.weight.T
    torch.testing.assert_close(layer(nodes, supports, position.log())[1], expected)


def test_masked_supports_change_nothing():
    network, mask = ObjectAggregation(8), torch.tensor([[1.0, 1.0, 0.0]])
    torch.nn.init.normal_(network.layers[-1].weight.weight)
    proposals, supports, boxes = torch.randn(1, 3, 8), torch.randn(1, 3, 8), torch.rand(1, 3, 4).sort().values
    padded = network(proposals, boxes, supports, boxes, mask)
    torch.testing.assert_close(padded, network(proposals, boxes, supports[:, :2], boxes[:, :2], mask[:, :2]))
    assert not torch.allclose(padded, proposals)


def test_untrained_votes_pull_a_stray_box_towards_its_supports_and_drop_a_ghost():
    def proposals(boxes, scores):
        return Proposals(torch.zeros(*scores.shape, 8), scores[..., None] * torch.tensor([0.0, 1.0]), boxes)

    true, elsewhere = torch.tensor([0.2, 0.2, 0.4, 0.6]), torch.tensor([0.7, 0.7, 0.9, 0.9])
    reference = proposals(torch.stack([true + 0.04, elsewhere])[None], torch.tensor([[0.6, 0.9]]))
    supports = proposals(true.expand(1, 5, 1, 4), torch.full((1, 5, 1), 0.99))
    offsets, size = torch.tensor([[0.0, -1, 1, -2, 2]]), torch.tensor([[640.0, 480]])
    verdict = ProposalVote(8).eval()(
        reference, supports, supports.boxes, offsets, torch.zeros(1, 5, 3, 4), size
    )[-1]
    assert (verdict.boxes[0, 0] - true).abs().max() < 0.015
    assert verdict.logits[0, 0].sigmoid() > 0.8 and verdict.logits[0, 1].sigmoid() < 0.3


def test_weights_keep_their_table_and_serve_only_their_own_detector(small_detr, tmp_path):
    detr, path = load_detr(str(small_detr)), tmp_path / "mine.safetensors"
    network = untrained_tsfa(detr.identity, detr.channels, reach=2, seed=0)
    save_tsfa(network, path)
    loaded = tsfa_for(detr, path)
    assert loaded.sampling == network.sampling and loaded.sampling.reach == 2
    torch.testing.assert_close(loaded.state_dict(), network.state_dict(), atol=1e-3, rtol=1e-3)
    assert tsfa_for(detr, None) is None
    with pytest.raises(KeyhopError, match="fitted to another detector"):
        tsfa_for(detr, SHIPPED_TSFA_WEIGHTS)
    with pytest.raises(KeyhopError, match="not TSFA weights"):
        load_tsfa(SHIPPED_WEIGHTS)


def test_each_weights_file_goes_to_its_mode(tmp_path):
    recipe = Recipe.of(weights=[SHIPPED_TSFA_WEIGHTS, str(SHIPPED_WEIGHTS)])
    assert (recipe.weights, recipe.tsfa_weights) == (SHIPPED_WEIGHTS, SHIPPED_TSFA_WEIGHTS)
    (tmp_path / "copy.safetensors").write_bytes(SHIPPED_WEIGHTS.read_bytes())
    with pytest.raises(KeyhopError, match="second weights file"):
        Recipe.of(weights=[SHIPPED_WEIGHTS, tmp_path / "copy.safetensors"])
