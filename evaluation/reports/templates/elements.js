// Text from a chat only ever reaches a page as `textContent`, so it is never taken for markup.
function element(tag, className, text, ...children) {
  const made = Object.assign(document.createElement(tag), { className, textContent: text });
  made.append(...children);
  return made;
}
