"""`rowbank-skipgram`, the demo's trainer, against a real server."""

import gzip
import math
import random
import re

from common import BIN, Case, main

TOPICS = [
    "cat dog horse cow sheep goat pig hen".split(),
    "red green blue yellow black white pink grey".split(),
    "café thé crème pâté œuf bière purée gâteau".split(),
    "one two three four five six seven eight".split(),
]


def paragraphs(count):
    """Each draws its words from one topic."""
    rng = random.Random(1)
    return "".join(" ".join(rng.choices(rng.choice(TOPICS), k=8)) + ".\n\n" for _ in range(count))


class Skipgram(Case):
    def setUp(self):
        super().setUp()
        self.start_server()

    def skipgram(self, *arguments, status=0):
        return self.run_command(BIN / "rowbank-skipgram", *arguments, status=status, cwd=self.tmp)

    def train(self, content, *options, status=0):
        (self.tmp / "text").write_bytes(content)
        return self.skipgram("train", "text", "--dim=16", *options, status=status)

    def test_the_loss_falls_and_each_word_is_nearest_to_its_own_topic(self):
        text = self.train(paragraphs(500).encode()).stdout
        self.assertIn("4,000 words, with a vocabulary of 32", text)
        losses = [float(line.split()[4]) for line in re.findall(r"(?m)^ +\d+% .*", text)]
        # Untrained vectors give even odds to one near word and five random ones.
        self.assertAlmostEqual(losses[0], 6 * math.log(2), places=1)
        self.assertLess(losses[-1], 0.6 * losses[0])
        for topic in TOPICS:
            lines = self.skipgram("nearest", *map(str.upper, topic)).stdout.splitlines()
            self.assertEqual(
                [set(line.replace(":", "").split()) for line in lines], [set(topic)] * 8
            )
        found = self.json("nearest", "skipgram.words", "café", "--top=7")["neighbors"]
        self.assertEqual({"café", *(one["key"] for one in found)}, set(TOPICS[2]))
        tables = self.json("tables")
        self.assertEqual([table["rows_stored"] for table in tables], [32, 32])
        self.assertEqual(tables[0]["step"], tables[1]["step"])

    def test_a_text_trains_to_the_same_rows_however_it_was_saved(self):
        def trained(content):
            self.train(content, "--epochs=1", "--vocabulary=vocabulary.tsv")
            vocabulary = (self.tmp / "vocabulary.tsv").read_text()
            return vocabulary, self.json(
                "get", "skipgram.words", *(word for topic in TOPICS for word in topic)
            )

        text = paragraphs(100)
        expected = trained(text.encode())
        for name, content in {
            "byte-order mark": text.encode("utf-8-sig"),
            "CRLF": text.replace("\n", "\r\n").encode(),
            "CR": text.replace("\n", "\r").encode(),
            "gzip": gzip.compress(text.encode()),
            "colours": text.replace(" c", " \x1b[01;31m\x1b[Kc\x1b[m\x1b(B").encode(),
            "links": text.replace("dog", "\x1b]8;;see/cat\x1b\\dog\x1b]8;;\a").encode(),
            "overstrike": re.sub("[eé]", r"_\b\g<0>\b\g<0>", text).encode(),
            "capitals": text.upper().encode(),
            "blanks": text.replace(" ", "\u00a0").replace("\n", " \t\n").rstrip().encode(),
        }.items():
            with self.subTest(name):
                self.assertEqual(trained(content), expected)

    def test_the_time_limit_ends_training(self):
        run = self.train(paragraphs(100).encode(), "--epochs=1000000", "--time-limit=200ms")
        self.assert_says(run.stdout, "100%", "Nearest neighbours")

    def test_an_unusable_file_is_refused_and_the_last_tables_are_kept(self):
        text = paragraphs(100).encode()
        self.train(text, "--epochs=1")
        before = self.json("tables")
        for content, cause in (
            (b"", "too short"),
            (b"too few words " * 9, "too short"),
            (b"PK\x03\x04\x00\x00" + text, "not plain text"),
            (b"one\ntwo\ncaf\xe9\n" + text, "line 3 is not UTF-8"),
            (text.decode().encode("utf-16"), "save it as UTF-8"),
            (gzip.compress(text)[:-40], "cut short"),
            (text.replace(b" ", b"\n\n"), "no paragraph"),
        ):
            self.assert_says(self.train(content, status=1).stderr, "'text'", cause)
        self.assertIn("No such file", self.skipgram("train", "absent", status=1).stderr)
        self.assertIn("directory", self.skipgram("train", ".", status=1).stderr)
        self.assertEqual(self.json("tables"), before)

    def test_nearest_refuses_an_unknown_word(self):
        self.train(paragraphs(100).encode(), "--epochs=1")
        self.assertIn("'zebra'", self.skipgram("nearest", "zebra", status=1).stderr)


if __name__ == "__main__":
    main()
