// The fleet's page is whole without this, which only searches its table.

const rows = [...document.querySelectorAll("#nodes tbody tr")].map((row) => [row, row.textContent.toLowerCase()]);
const search = document.querySelector("#nodes input");

function filter() {
  const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  for (const [row, text] of rows) row.hidden = !words.every((word) => text.includes(word));
  replace(document.querySelector("#nodes [role=status]"), count(rows.filter(([row]) => !row.hidden).length, "node"));
}

search.addEventListener("input", filter);
// A link on the map must find its row.
document.getElementById("map").addEventListener("click", ({ target }) => {
  if (!target.closest("a")) return;
  search.value = "";
  filter();
});
filter();
