// Follows Airflow's theme, which is a class on the <html> around this frame; alone, the system's.
(() => {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const airflow = window.frameElement?.ownerDocument.documentElement;

  function follow() {
    const dark = airflow ? airflow.classList.contains("dark") : system.matches;
    document.documentElement.classList.toggle("dark", dark);
    dispatchEvent(new Event("theme"));
  }

  follow();
  system.addEventListener("change", follow);
  if (airflow) new MutationObserver(follow).observe(airflow, { attributeFilter: ["class"] });
})();
