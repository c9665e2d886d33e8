"""The console's Markdown parser, in Chromium."""

from harness.browser import launch_chromium, open_checked_page
from harness.host import Host

MARKDOWN = {
    "a *b* **c** ***d*** ~~e~~": "<p>a <em>b</em> <strong>c</strong> <strong><em>d</em></strong> <del>e</del></p>",
    "snake_case_name, 2 * 3 * 4, \\*a\\*": "<p>snake_case_name, 2 * 3 * 4, *a*</p>",
    "``a ` *b*`` `": "<p><code>a ` *b*</code> `</p>",
    "3. a\n   - b\n\n4. [x] c": '<ol start="3"><li><p>a</p><ul><li><p>b</p></li></ul></li><li><p>☑ c</p></li></ol>',
    "> a\n> b\n---": "<blockquote><p>a<br>b</p></blockquote><hr>",
    "````md\n```\n<i>\n````\n# a": "<pre><code>```\n&lt;i&gt;</code></pre><h3>a</h3>",
    "a|b\n-|-\n`c\\|d`|e": "<div><table><thead><tr><th>a</th><th>b</th></tr></thead>"
    "<tbody><tr><td><code>c|d</code></td><td>e</td></tr></tbody></table></div>",
    "(http://a.test/b_c).": '<p>(<a href="http://a.test/b_c">http://a.test/b_c</a>).</p>',
    "[a](http://a.test/(b)) [c](/status)": '<p><a href="http://a.test/(b)"><span>a</span></a> '
    "<span><span>c</span></span></p>",
}

RENDER = """async (cases) => {
  const { Prose } = await import("/console/markdown.js");
  const render = (pieces) => {
    const prose = new Prose();
    for (const piece of pieces) prose.append(piece), prose.draw();
    return prose.element.innerHTML.replace(/ (class|tabindex|title|target|rel)="[^"]*"/g, "");
  };
  let seed = 1;
  const pick = (items) => items[(seed = (seed * 48271) % 2147483647) % items.length];
  const atoms = [..."\\n\\n\\n\\n  a1*_`|->#[", "\\n\\n", "- ", "1. ", "```", "a|b\\n", "-|-", "<b>", "  "];
  atoms.push("](http://a.test)");
  const samples = Array.from({ length: 300 }, () => Array.from({ length: 40 }, () => pick(atoms)).join(""));
  const nested = ["> ", "- ", "[", "*a ", "](", "` `` ", "|"].map((unit) => render([unit.repeat(10_000) + "end"]));
  return {
    rendered: cases.map((text) => render([text])),
    changedByStreaming: samples.filter((text) => render([...text]) !== render([text])),
    isNestedWhole: nested.every((html) => html.includes("end")),
  };
}"""


def test_markdown_is_independent_of_chunking(tmp_path):
    expected = {"rendered": list(MARKDOWN.values()), "changedByStreaming": [], "isNestedWhole": True}
    with (
        Host(tmp_path, {}, {}).running() as host,
        launch_chromium() as browser,
        open_checked_page(browser, host) as page,
    ):
        page.goto(f"{host.url}/console")
        assert page.evaluate(RENDER, list(MARKDOWN)) == expected


def test_diff_labels_special_files(tmp_path):
    headers = ["new file mode 120000", "new file mode 100755", "index 1..2 120000", "index 1..2 100644"]
    patch = "".join(f"diff --git a/f b/f\n{header}\n@@ -0,0 +1 @@\n+x\n" for header in headers)
    notes = 'async (patch) => (await import("/console/diff.js")).parse(patch).map((file) => file.note)'
    with (
        Host(tmp_path, {}, {}).running() as host,
        launch_chromium() as browser,
        open_checked_page(browser, host) as page,
    ):
        page.goto(f"{host.url}/console")
        output = page.evaluate(notes, patch)
    assert output == ["new file, symbolic link", "new file, executable", "symbolic link", ""]
