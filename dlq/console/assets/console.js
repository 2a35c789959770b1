// Everything else works without a script.
document.getElementById("tick-page")?.addEventListener("change", (event) => {
  for (const box of document.querySelectorAll("#cases input[name=id]")) {
    box.checked = event.target.checked;
  }
});
