"""The protocol's adaptive methods as anyone would first write them: stock layers, autograd and Adam."""

import math

import numpy as np
import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, mse_loss


class Network(nn.Module):
    def __init__(self, data, architecture):
        super().__init__()
        width, layers = data.train.features.shape[1], []
        for units in architecture.encoder_units:
            layers += [nn.Linear(width, units), nn.BatchNorm1d(units), nn.ReLU()]
            layers.append(nn.Dropout(architecture.dropout))
            width = units
        self.encoder = nn.Sequential(*layers)
        self.head = two_layers(width, architecture.head_units, data.classes)
        if columns := data.train.context.shape[1]:
            self.conditioner = nn.Linear(columns, 2 * width)
            for parameter in self.conditioner.parameters():
                nn.init.zeros_(parameter)

    def encode(self, features, context):
        latent = self.encoder(features)
        if not context.shape[1]:
            return latent
        scale, shift = self.conditioner(context).chunk(2, dim=1)
        return latent * (1 + scale) + shift

    @torch.no_grad()
    def logits(self, inputs):
        return self.eval().head(self.encode(torch.tensor(inputs.features), torch.tensor(inputs.context)))


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(context, latent, strength):
        context.strength = strength
        return latent.view_as(latent)

    @staticmethod
    def backward(context, gradient):
        return -context.strength * gradient, None


def two_layers(inputs, units, outputs):
    return nn.Sequential(nn.Linear(inputs, units), nn.ReLU(), nn.Linear(units, outputs))


def fit(method, data, options, run):
    """A classifier, with the checkpoint of the lowest validation loss."""
    torch.manual_seed(run.seed)
    schedule, size = run.schedule, run.schedule.batch_size
    network = Network(data, run.network)
    critic = nn.Identity()
    if method == "dann":
        critic = two_layers(run.network.encoder_units[-1], options.discriminator_units, 1)
    parameters = [*network.parameters(), *critic.parameters()]
    optimiser = torch.optim.Adam(parameters, schedule.learning_rate, weight_decay=schedule.weight_decay)
    decay = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, schedule.updates)

    features = torch.tensor(np.vstack([data.train.features, data.target.features]))
    context = torch.tensor(np.vstack([data.train.context, data.target.context]))
    labels, is_target = torch.tensor(data.train.labels), (torch.arange(2 * size) >= size).float()[:, None]
    weights = torch.tensor(data.train.city_equal_weights())
    sources = torch.multinomial(weights, schedule.updates * size, replacement=True).view(-1, size)
    best, lowest = None, math.inf
    for update, source in enumerate(sources):
        rows = torch.cat([source, torch.randint(len(labels), len(features), (size,))])
        latent = network.encode(features[rows], context[rows])
        loss = cross_entropy(network.head(latent[:size]), labels[source])
        if method == "dann":
            guesses = critic(Reversal.apply(latent, math.tanh(5 * update / schedule.updates)))
            loss = loss + options.coefficient * binary_cross_entropy_with_logits(guesses, is_target)
        elif method == "moment_alignment":
            variances, means = torch.var_mean(latent.view(2, size, -1), dim=1, correction=0)
            loss = loss + options.mean_coefficient * mse_loss(*means)
            loss = loss + options.variance_coefficient * mse_loss(*variances)
        else:
            loss = loss + options.coefficient * mse_loss(*latent.view(2, size, -1).mean(dim=1))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        decay.step()
        if (update + 1) % schedule.select_every == 0:
            truth = torch.tensor(data.validation.labels)
            losses = cross_entropy(network.logits(data.validation), truth, reduction="none")
            if (mean := losses.numpy() @ data.validation.city_equal_weights()) < lowest:
                best, lowest = {name: x.clone() for name, x in network.state_dict().items()}, mean
            network.train()
    network.load_state_dict(best)
    return network
