"""`python -m docs.generate`, which rewrites the generated pages that are out of date."""

from docs.generate import pages

for file, text in pages().items():
    if not file.exists() or file.read_text(encoding="utf-8") != text:
        file.write_text(text, encoding="utf-8", newline="\n")
        print(f"Wrote {file}")
