"""What the name of a column indicates about its role and its values."""

import re
import unicodedata
from collections.abc import Iterable


def _combine_words(nouns: str, suffixes: str) -> list[str]:
    """Return each space-separated noun with each comma-separated suffix, ordered by suffix."""
    return [noun + suffix for suffix in suffixes.split(",") for noun in nouns.split()]


_USERS = "user customer reviewer member client visitor buyer shopper listener reader viewer rater"
_USERS += " player person cust"
_ITEMS = "item product movie film book song track artist article sku game anime recipe joke"
_ITEMS += " business video course restaurant venue album beer"
_ITEM_LISTS = f"{_ITEMS} basket cart history line click impression purchase"
_KEY_SUFFIXES = "id,key,uuid,idx,code,,no,number"
_EVENTS = "event order invoice purchase transaction rating review sale visit created"
_RATINGS = ["rating", "ratings", "stars", "star", "overall", "score", "grade", "vote", "liked"]
_COUNTS = ["count", "counts", "cnt", "plays", "playcount", "quantity", "qty", "units", "hours"]
_COUNTS += ["minutes", "playtime", "clicks", "clicked", "views", "visits", "purchases", "listens"]
_LIKES = {"like", "liked", "likes", "thumb", "thumbs", "thumbsup", "recommend", "recommended"}
_LIKES |= {"upvote", "upvoted", "voted", "positive", "enjoyed", "feedback", "interested"}
_DISLIKES = {"dislike", "disliked", "dislikes", "downvote", "downvoted", "thumbsdown", "hate"}
_PROSE = {"text", "comment", "comments", "body", "summary", "description", "address", "agent"}
_TIMES = ("timestamp", "datetime", "ts", "unixreviewtime", "unixtime", "createdat", "ratedat")
_ITEM_TITLES = [
    *_combine_words(f"{_ITEMS} lineitem", "title,name"),
    *_combine_words("item product", "description"),
]

# The normalized names of each role, best first.
NAMES_BY_ROLE = {
    "user": [
        *_combine_words("user customer", "uniqueid"),  # beside it, customer_id is new per order
        *_combine_words(_USERS, _KEY_SUFFIXES),
        *("uid", "username", "customername", "accountid", "profileid", "email", "sessionid"),
        *_combine_words("user customer buyer", "email"),
        *("userpseudoid", "anonymousid", "distinctid", "fullvisitorid"),
    ],
    "item": [
        *_combine_words(_ITEMS, "id"),
        *("iid", "asin", "parentasin", "isbn", "stockcode"),
        *_combine_words(_ITEMS, _KEY_SUFFIXES),
        *_combine_words("item product lineitem variant", "sku"),
        *_combine_words("content place show post", "id"),
        *_combine_words(_ITEMS, "name"),
    ],
    "rating": [
        *_RATINGS,
        *_combine_words(f"user review star {_ITEMS}", "rating,score"),
        *_COUNTS,
        *("weight", "value", "preference", "strength"),
    ],
    "time": [
        *_TIMES,
        *_combine_words(_EVENTS, "timestamp,date,time"),
        *("date", "time", "created", "t"),
    ],
    "event": _combine_words(
        "event action feedback behavior behaviour interaction activity", "type,name,"
    ),
    "order": [],  # set only by an option
    "title": ["title", "name", *_ITEM_TITLES, "label", "description"],
    "id": ["id"],
}
# A column of likes and dislikes ranks below ratings, and above counts.
VOTE_RANK = NAMES_BY_ROLE["rating"].index(_COUNTS[0]) - 1
# Words that give a role to a longer name, such as Book-Rating or InvoiceDate.
_KEYWORDS_BY_ROLE = {
    "rating": {*_RATINGS, *_COUNTS} - {"overall"},
    "time": {"timestamp", "datetime", "date", "time", "at", "ts"},
}
_NON_EVENT_TIMES = {"id", "release", "birth", "signup", "zone"}
_DURATIONS = {"spent", "watch", "dwell", "play", "run"}
# These cancel a keyword: avg_rating and release_date describe the item; watch_time is a duration.
_EXCLUSIONS_BY_ROLE = {
    "rating": {"id", "avg", "average", "mean", "helpful", "stock", *_KEYWORDS_BY_ROLE["time"]},
    "time": {*_NON_EVENT_TIMES, *_DURATIONS},
}
_IDS = {"id", "no", "number", "code", "index", "unnamed", "phone", "isbn", "ean", "upc"}
_GROUPS = {"category", "group", "type", "class", "brand", "country", "segment", "status"}
_ATTRIBUTES = {*_GROUPS, "price", "year", "rank", "age", "position", "step", "seq", "sequence"}
_ATTRIBUTES |= {"genre", "department"}
_MEASURES = {"duration", "length", "seconds", "secs", "ms", "amount", "total", "size", "progress"}
_USER_NOUNS = {*_USERS.split(), "profile", "account", "student", "learner", "patient", "subscriber"}
_USER_NOUNS |= {"household", "guest", "login", "nickname", "handle", "employee", "patron", "who"}
# Where or how an item was displayed. Values such as `recommended` or `cart` are then not feedback.
_PLACEMENTS = {"list", "page", "placement", "widget", "section", "slot", "shelf", "tab", "screen"}
_PLACEMENTS |= {"source", "referrer", "channel", "medium", "origin", "from", "via", "position"}
# The verbs in the name of a publication time, best first. A row may be created long before its item
# is published, and a film is released long before a catalog adds it.
_PUBLICATION_VERBS = (
    "published|publish|publishing|publication|pub|posted|post",
    "launched|launch|listed|listing|available|added|add|uploaded|upload",
    "released|release",
    "created|creation|create",
)
_TIME_WORDS = "at|on|from|since|date|time|datetime|timestamp|ts|dt|utc|gmt|epoch|unix|ms"
_PUBLICATION_PREFIXES = "|".join([*_ITEMS.split(), "content", "post", "story", "first"])
NUMBER_PATTERN = r"[-+−]?[.,]?\d[\d.,]*([eE][-+]?\d+)?"


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(NUMBER_PATTERN, cell))


def split_words(name: str) -> list[str]:
    """Return lower-case words: customer and id for `CustomerID`, `customer_id` or `Customer-ID`."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name))
    return re.findall(r"[^\W_]+", name.casefold())


def has_any_word(name: str, words: Iterable[str]) -> bool:
    return not set(split_words(name)).isdisjoint(words)


def normalize_name(name: str) -> str:
    """Return `name` without case, spacing, punctuation, or a suffix such as `(1-5)` or `:token`."""
    return "".join(split_words(re.sub(r"(?<=\w)\s*([(\[（].*|:(token|float))$", "", name.strip())))


def rank_name_match(name: str, role: str) -> int | None:
    """Return how well `name` matches `role`, lower being better, or None if it does not match.

    A name in NAMES_BY_ROLE has its index as its rank. A partial match ranks after all of those.
    """
    role_names, words = NAMES_BY_ROLE[role], split_words(name)
    if normalize_name(name) in role_names:
        return role_names.index(normalize_name(name))
    if role in _KEYWORDS_BY_ROLE:
        if _KEYWORDS_BY_ROLE[role].isdisjoint(words) or _EXCLUSIONS_BY_ROLE[role] & set(words):
            return None
        return len(role_names) + (0 if has_any_word(name, _RATINGS) else 1)
    if words[-1:] == ["id"] and {f"{word}id" for word in words[:-1]}.intersection(role_names):
        return len(role_names) if _GROUPS.isdisjoint(words) else None
    return None


def rank_publication_name(name: str) -> tuple[int, bool] | None:
    """Return a sort key for a name such as published_at or DateAdded, and None for any other."""
    times = f"(?:{_TIME_WORDS})*"
    for rank, verbs in enumerate(_PUBLICATION_VERBS):
        pattern = f"({_PUBLICATION_PREFIXES})?({times})(?:first|of)?({verbs})({times})"
        if match := re.fullmatch(pattern, normalize_name(name)):
            prefix, leading_words, verb, trailing_words = match.groups()
            if leading_words or trailing_words or verb.endswith("ed"):  # `available` is a quantity
                return rank, prefix is not None
    return None


def is_role_name(name: str, *roles: str) -> bool:
    """Return True if `name` matches any of `roles`."""
    return any(rank_name_match(name, role) is not None for role in roles)


def count_named_roles(cells: list[str], extra_names: list[str]) -> int:
    """Return how many roles and `extra_names` the `cells` of a row name. A header names several."""
    names = {normalize_name(cell) for cell in set(cells) if not is_number(cell)} - {""}
    roles = NAMES_BY_ROLE.keys() - {"event"}
    role_count = sum(not names.isdisjoint(NAMES_BY_ROLE[role]) for role in roles)
    return role_count + len(names.intersection(map(normalize_name, extra_names)))


def is_count_name(name: str) -> bool:
    return normalize_name(name) in _COUNTS or has_any_word(name, _COUNTS)


def is_quantity_name(name: str) -> bool:
    return has_any_word(name, ("quantity", "qty")) or normalize_name(name) == "units"


def is_rating_name(name: str) -> bool:
    is_rating = normalize_name(name).endswith("rating") or has_any_word(name, _RATINGS)
    return is_rating or (is_like_name(name) and normalize_name(name) != "likes")


def is_weight_name(name: str) -> bool:
    return normalize_name(name).endswith(("weight", "strength", "confidence"))


def is_dislike_name(name: str) -> bool:
    is_negated_like = has_any_word(name, _LIKES) and has_any_word(name, ("not", "down"))
    return is_negated_like or has_any_word(name, _DISLIKES)


def is_like_name(name: str) -> bool:
    is_other = is_dislike_name(name) or is_count_name(name) or is_placement_name(name)
    return has_any_word(name, _LIKES) and not is_other


def may_be_value_name(name: str) -> bool:
    """Return True if a numeric column with this name may hold ratings or counts."""
    entity_names = (*NAMES_BY_ROLE["user"], *NAMES_BY_ROLE["item"])
    is_id = is_id_name(name) or normalize_name(name) in entity_names
    is_other = is_id or is_placement_name(name) or has_any_word(name, _ATTRIBUTES)
    return bool(split_words(name)) and not is_other


def is_id_name(name: str) -> bool:
    return has_any_word(name, _IDS) or normalize_name(name).endswith("id")


def is_code_name(name: str) -> bool:
    """Return True if digits under this name, such as category_ids or phone, are not quantities."""
    return not {*_IDS, "ids", "codes", "mobile", "ip"}.isdisjoint(split_words(name)[-1:])


def is_order_line_name(name: str) -> bool:
    """Return True for a name such as order_item_id, which may identify a line and not an item."""
    is_order = normalize_name(name).startswith(("order", "line", "cart", "invoice"))
    return is_order and is_id_name(name)


def is_timestamp_name(name: str) -> bool:
    return normalize_name(name).endswith("timestamp") or normalize_name(name) == "ts"


def is_date_name(name: str) -> bool:
    return has_any_word(name, ("date", "dt", "datetime", "timestamp", "ts", "at"))


def is_non_event_time_name(name: str) -> bool:
    """Return True for a name such as release_date, whose times are not those of the events."""
    return has_any_word(name, _NON_EVENT_TIMES)


def is_duration_name(name: str) -> bool:
    """Return True if numbers under this name, such as watch_time, are durations."""
    return has_any_word(name, _DURATIONS) and not is_date_name(name)


def is_placement_name(name: str) -> bool:
    """Return True for a name such as list_name, but not for one such as page_action."""
    return has_any_word(name, _PLACEMENTS) and not has_any_word(name, ("event", "action"))


def is_user_noun(name: str) -> bool:
    """Return True for a name such as student or Profile Name, which may identify a user."""
    return has_any_word(name, _USER_NOUNS) and not is_attribute_name(name)


def is_attribute_name(name: str) -> bool:
    """Return True for the name of a category or a measure, such as device_type or duration."""
    return has_any_word(name, (*_ATTRIBUTES, *_MEASURES, *_COUNTS))


def is_item_title_name(name: str) -> bool:
    """Return True for a name such as product_name, but not `name`, which may be a user's."""
    return normalize_name(name) in ("title", *_ITEM_TITLES)


def is_item_list_name(name: str) -> bool:
    """Return True for a name such as line_items, product_ids or basket."""
    return any(word.removesuffix("s") in _ITEM_LISTS.split() for word in split_words(name))


def is_frame_index_name(name: str) -> bool:
    """Return True for the header of a data frame's index: blank, or pandas' `Unnamed: 0`."""
    return split_words(name)[:1] in ([], ["unnamed"])


def is_prose_name(name: str) -> bool:
    return has_any_word(name, _PROSE)
