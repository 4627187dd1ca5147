// Conveniences only: every page works without them.

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.repeat || event.isComposing) return;
  if (event.target.matches("[data-enter]") && event.key === "Enter" && !event.shiftKey) {
    event.preventDefault();
    event.target.form.requestSubmit();
  } else if (!event.target.matches("input, textarea, select")) {
    const control = [...document.querySelectorAll("[data-key]")].find((each) => each.dataset.key === event.key.toLowerCase());
    control?.click();
  }
});

addEventListener("click", (event) => {
  if (event.target.matches("[data-back]")) history.back();
});

// A form that changes something is sent once, and shows that it is at work.
addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  if (form.ariaBusy) event.preventDefault();
  form.ariaBusy = "true";
});

// A page that the browser kept for Back may no longer be true.
addEventListener("pageshow", (event) => {
  if (event.persisted) location.reload();
});

// A page that arrives bit by bit says so if it stops short.
function markIfLoaded() {
  if (document.readyState !== "loading") document.documentElement.classList.add("loaded");
}
document.addEventListener("readystatechange", markIfLoaded);
markIfLoaded();
