"""A made-up chat for benchmarks.recall. Its sentences were written by a language model."""
# ruff: noqa: E501

import random
from dataclasses import dataclass

PEOPLE = ("Anna", "Boris", "Clara", "Dmitri", "Elif", "Farid", "Greta", "Hugo")
# How a fact is told; how it is asked for, in other words; and a value for each person.
TOPICS = """
{}'s dog is called {}.|What name did {} give the puppy?|Biscuit Rex Momo Pepper Ziggy Bruno Nala Otto
{} works as a {}.|How does {} earn a living?|dentist welder florist pilot baker lawyer nurse plumber
{} was born in {}.|Which city does {} originally come from?|Lisbon Oslo Cairo Lima Prague Osaka Dublin Quito
{} is allergic to {}.|What food makes {} ill?|peanuts shellfish sesame eggs celery kiwi mustard soy
{} plays the {} in a band.|Which musical instrument has {} learnt?|cello trumpet banjo flute drums harp oboe accordion
{} drives a {}.|What make is {}'s car?|Volvo Fiat Toyota Skoda Renault Mazda Jeep Saab
{} is terrified of {}.|What scares {} most?|spiders heights clowns thunder snakes needles moths tunnels
{} spent last summer in {}.|Where did {} go on holiday?|Iceland Morocco Peru Vietnam Greece Kenya Canada Nepal
{}'s birthday is in {}.|In which month does {} get a year older?|January March April June July August October December
{} broke a {} while skiing.|What injury did {} get on the slopes?|wrist leg rib collarbone thumb toe kneecap finger
{} collects old {}.|What antiques does {} like to gather?|stamps maps coins radios clocks postcards cameras keys
{} is taking evening classes in {}.|Which language is {} studying?|Korean Welsh Arabic Polish Swahili Hindi Finnish Turkish
{} painted the kitchen {}.|What colour is the room where {} cooks?|yellow green blue orange purple grey pink red
{} grows {} on the allotment.|Which vegetable does {} cultivate?|leeks pumpkins beans onions carrots radishes potatoes spinach
{} always orders {} at the café.|What is {}'s usual drink?|espresso cocoa lemonade chai cider cappuccino kombucha matcha
{} is married to {}.|Who is {}'s spouse?|Tomas Ingrid Pablo Yuki Marek Sofia Idris Leona
{} lives on {} Street.|What is {}'s home address?|Elm Harbour Mill Chapel Orchard Station Bridge Castle
{} has a tattoo of a {}.|What picture is inked on {}'s skin?|swallow dragon compass rose whale fox lantern wolf
{} trains for {} every Tuesday.|Which sport does {} do?|judo rowing fencing tennis boxing archery hockey climbing
{} has a degree in {}.|What did {} study at university?|geology history chemistry philosophy economics physics music botany
{} lost a {} on the train.|What did {} leave behind in the railway carriage?|scarf wallet laptop passport violin suitcase watch helmet
{} is saving up for a {}.|What does {} hope to buy?|sailboat piano motorbike cottage telescope caravan kiln horse
{} inherited a {} from a grandmother.|Which family heirloom was left to {}?|necklace farm mirror quilt bible teapot wardrobe brooch
{} volunteers at the {}.|Where does {} do unpaid charity work?|library hospice shelter museum zoo theatre prison school
{} has a baby named {}.|What is {}'s newborn child called?|Mila Jonah Iris Felix Noor Arlo Tess Emil
"""
SMALL_TALK = (
    "I had lunch with {}, and we talked about {}.",
    "{} rang this morning, but only to chat about {}.",
    "I must remember to ask {} about {} some time.",
    "{} and I watched a film about {} last night.",
)
SUBJECTS = (
    "dogs jobs cities food music cars fears holidays birthdays skiing antiques languages kitchens gardens coffee \
weddings streets tattoos sport university trains money grandmothers charity babies"
)
REPLIES = ("That is good to know.", "How interesting! Tell me more.", "I see. How do you feel about that?", "Noted.")


@dataclass(frozen=True)
class Question:
    text: str
    fact: str
    answer: str


def planted_chat(turns: int, seed: int) -> tuple[list[tuple[str, str]], list[Question]]:
    """Each topic is told of all eight people and asked of two, so every fact has seven that look just like it."""
    choose, told, questions = random.Random(seed), [], []
    for line in TOPICS.strip().splitlines():
        telling, asking, values = line.split("|")
        pairs = list(zip(choose.sample(PEOPLE, len(PEOPLE)), values.split(), strict=True))
        told += [telling.format(*pair) for pair in pairs]
        questions += [Question(asking.format(who), telling.format(who, value), value) for who, value in pairs[:2]]

    def small_talk(count: int) -> list[str]:
        return [
            choose.choice(SMALL_TALK).format(choose.choice(PEOPLE), choose.choice(SUBJECTS.split()))
            for _ in range(count)
        ]

    # The last turns, which are still in view, hold no fact.
    said = choose.sample([*told, *small_talk(turns - 50 - len(told))], turns - 50) + small_talk(50)
    return [(text, choose.choice(REPLIES)) for text in said], questions
