// The console works without this script, which only adds comfort.
document.getElementById("tick-page")?.addEventListener("change", (event) => {
  for (const box of document.querySelectorAll("#cases input[name=id]")) {
    box.checked = event.target.checked;
  }
});

// follow keeps the page of a run up to date. Until the run ends it replaces only the
// progress, so that the Stop button stays under the pointer and keeps its focus.
async function follow() {
  for (let pause = 100; document.getElementById("running"); pause = Math.min(2 * pause, 1000)) {
    await new Promise((resolve) => setTimeout(resolve, pause));
    const fresh = await load(location.href);
    const progress = fresh?.getElementById("progress");
    document.getElementById("unreachable").hidden = Boolean(progress);
    if (fresh?.getElementById("result")) {
      document.getElementById("running").replaceWith(fresh.getElementById("result"));
    } else if (progress) {
      document.getElementById("progress").replaceWith(progress);
    }
  }
}

async function load(address) {
  try {
    // A page that was opened with a password in its address may not fetch that address.
    const url = new URL(address);
    url.username = url.password = "";
    const response = await fetch(url, { signal: AbortSignal.timeout(10_000) });
    return new DOMParser().parseFromString(await response.text(), "text/html");
  } catch {
    return null;
  }
}

follow();
