"""The families of policy. To add one, write its file and list it in FAMILIES."""

from grpo_probe.decoders.settings import Decoder
from grpo_probe.errors import InputError
from grpo_probe.policies.families import flow, gaussian, plain, token
from grpo_probe.policies.families.family import Family
from grpo_probe.policies.members import check_members, lacks_members, missing_members

# A policy belongs to the first whose members it has.
FAMILIES: tuple[Family, ...] = (
    flow.FlowFamily(),
    token.TokenFamily(),
    gaussian.GaussianFamily(),
    plain.PlainFamily(),
)


def family_of(policy: object) -> Family:
    """The policy's family, or an error that says which members it lacks."""
    fitting = [each for each in FAMILIES if not missing_members(policy, each.protocol)]
    for family in FAMILIES:
        if family in fitting:
            return family
        is_meant = family.telling_member not in missing_members(policy, family.protocol)
        if is_meant and not (fitting and family.may_be_a_helper):
            raise lacks_members(policy, family.kinds[0], family.protocol)
    choices = ", ".join(f"`{each.telling_member}` (a {each.noun})" for each in FAMILIES)
    raise InputError(
        f"policy: a {type(policy).__name__} is not a policy; give it one of {choices}."
    )


def checked_kind(policy: object) -> str:
    """The policy's kind. A member that could only fail later, and less clearly, is refused."""
    family = family_of(policy)
    check_members(policy, family.protocol)
    family.check(policy)
    return family.kind_of(policy)


def family_of_kind(kind: str) -> Family:
    return next(each for each in FAMILIES if kind in each.kinds)


def family_of_decoder(decoder: Decoder) -> Family:
    return next(each for each in FAMILIES if decoder.method in each.decoders)
