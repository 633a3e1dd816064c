"""What the name of an event type, such as `add_to_cart`, indicates about its weight.

Only whole words count. A name whose words disagree is ambiguous: it is never treated as a
purchase or a dislike, because either would hide the item from its user.
"""

from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from cfsql.sources.columns.names import split_words

DEFAULT_WEIGHT = 1

# For each action: its weight, and the words that name it. Plurals and past tenses match too.
# A phrase is written as one word, and matches with or without a separator.
_ACTIONS = {
    "purchase": (
        10,
        "purchase buy bought transaction order reorder preorder repurchase sale paid"
        " checkoutcomplete",
    ),
    "cart": (4, "cart basket bag add2cart"),
    "checkout": (4, "checkout"),
    "save": (4, "save bookmark wishlist watchlist playlist"),
    "like": (4, "like love fav favorite favourite upvote thumbup thumbsup"),
    "follow": (4, "follow subscribe subscription"),
    "share": (4, "share"),
    "comment": (4, "comment"),
    "view": (
        1,
        "view pageview pv visit returnvisit returnto click tap play listen search trackorder",
    ),
    "impression": (0, "impression"),
    "skip": (-1, "skip skipped"),
    "dislike": (-10, "dislike downvote thumbdown thumbsdown notinterested hide hidden block"),
    "return": (-10, "return refund chargeback cancel cancelled cancellation"),
}
# Words that change the meaning of an action. A filler does not: order_placed is a purchase.
_MODIFIERS = {
    "negation": "not no non never without didnt dont doesnt",
    "failure": "fail failure error decline denied reject abandon abandonment abort expire"
    " unsuccessful invalid incomplete",
    "start": "begin start initiate attempt pending request pre",
    "addition": "add",
    "removal": "remove removal delete undo un",
    "filler": "item product sku article video movie song album book game course ticket gift bundle"
    " event user customer guest complete completion confirm place create made success successful"
    " succeed finish issued processed first new repeat returning online offline store shop web"
    " mobile app ecommerce to from in",
}
# These words have other meanings (return_home, ad_block), so they count only among known words.
_POLYSEMOUS = {"return", "cancel", "hide", "hidden", "block"}
# These words are votes only where they are the whole name, unlike in sign_up or scroll_down.
_VOTES = {"up": "upvote", "down": "downvote"}
_MAX_COMPOUND_LENGTH = 40  # bounds the search for the words in text such as removefromcart


@dataclass(frozen=True)
class EventMeaning:
    weight: float
    action: str | None = None  # None if the name is ambiguous
    is_removal: bool = False  # the event undoes the user's earlier event of this action


class _Word(NamedTuple):
    stem: str
    role: str | None  # an action, a modifier, or None if the word is unknown


def classify_event_type(name: str) -> EventMeaning | None:
    """Return the meaning of an event type's name, or None if no word in it names an action."""
    name_words = [word for word in _split_name(name) if word.role != "filler"]
    roles = {word.role for word in name_words}
    actions = [word.role for word in name_words if word.role in _ACTIONS]
    if "return" in actions:
        actions = [action for action in actions if action != "purchase"]  # as in order_refunded
    elif not actions and roles & {"addition", "removal"}:
        # Product Added is about the cart, and remove_from_queue undoes add_to_queue.
        actions = [" ".join(word.stem for word in name_words if word.role is None) or "cart"]
    if not actions:
        return None
    weights = {_ACTIONS[action][0] if action in _ACTIONS else DEFAULT_WEIGHT for action in actions}
    is_incomplete = "failure" in roles or ("start" in roles and actions != ["checkout"])
    # unpaid and add_to_order are about an order, but neither make nor undo a purchase.
    edits_order = "purchase" in actions and not roles.isdisjoint({"addition", "removal"})
    if (
        "negation" in roles
        or edits_order
        or len(weights) > 1
        or (is_incomplete and weights != {DEFAULT_WEIGHT})
        or _has_unknown_qualifier(name_words)
    ):
        may_be_negative = min(weights) < 0 or not roles.isdisjoint({"negation", "removal"})
        return EventMeaning(0 if may_be_negative else DEFAULT_WEIGHT)
    if "removal" in roles:
        return EventMeaning(-abs(weights.pop()), actions[-1], is_removal=True)
    return EventMeaning(weights.pop(), actions[-1])


def _has_unknown_qualifier(name_words: list[_Word]) -> bool:
    """Return True if an unknown word may change the meaning of a purchase or a polysemous word."""
    action_words = [word for word in name_words if word.role in _ACTIONS]
    return (
        bool(action_words)
        and any(word.role is None for word in name_words)
        and all(word.role == "purchase" or word.stem in _POLYSEMOUS for word in action_words)
    )


def _split_name(name: str) -> list[_Word]:
    vocabulary = _build_vocabulary()
    name = _VOTES.get(name.strip().lower(), name).replace("'", "").replace("’", "")
    tokens = [part for token in split_words(name) for part in _split_compound(token) or (token,)]
    for index, (left, right) in enumerate(pairwise(list(tokens))):
        if tokens[index] and left + right in vocabulary:  # a phrase, such as thumbs down
            tokens[index : index + 2] = [left + right, ""]
    return [vocabulary.get(token, _Word(token, None)) for token in tokens if token]


def _split_compound(token: str) -> tuple[str, ...] | None:
    """Return the known words that make up all of `token`, or None if there are no such words."""
    vocabulary = _build_vocabulary()
    if token in vocabulary:
        return (token,)
    if len(token) <= _MAX_COMPOUND_LENGTH:
        for length in range(len(token) - 1, 1, -1):
            if token[:length] in vocabulary and (rest := _split_compound(token[length:])):
                return (token[:length], *rest)
    return None


@cache
def _build_vocabulary() -> dict[str, _Word]:
    stems_by_role = {action: stems for action, (_, stems) in _ACTIONS.items()} | _MODIFIERS
    return {
        stem + ending: _Word(stem, role)
        for role, stems in stems_by_role.items()
        for stem in stems.split()
        for ending in ("", "s", "es", "d" if stem.endswith("e") else "ed")
        if len(stem) > 2 or not ending  # nos and ins are not plurals
    }
