"""The cells of a table, as a reader of each format sees them."""

from html.parser import HTMLParser

from markdown_it import MarkdownIt


class Cells(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.rows, self.tags, self.inside = [], set(), False
        self.feed(page)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        if tag == "tr":
            self.rows.append([])
        if tag in ("td", "th"):
            self.rows[-1].append("")
            self.inside = True

    def handle_endtag(self, tag):
        self.inside &= tag not in ("td", "th")

    def handle_data(self, data):
        if self.inside:
            self.rows[-1][-1] += data


def html_rows(page):
    return Cells(page).rows


def rendered(markdown):
    return MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown)


def markdown_rows(markdown):
    return html_rows(rendered(markdown))


def word_rows(document):
    return [
        [cell.text.replace("\N{MINUS SIGN}", "-") for cell in row.cells]
        for table in document.tables
        for row in table.rows
    ]
