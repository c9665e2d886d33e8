import js from "@eslint/js";
import globals from "globals";

const markup = ["innerHTML", "outerHTML", "insertAdjacentHTML", "setHTMLUnsafe", "createContextualFragment", "srcdoc"];
const rules = {
  "no-eval": "error",
  "no-restricted-properties": ["error", ...markup.map((property) => ({ property, message: "Text must stay text." }))],
};

export default [js.configs.recommended, { languageOptions: { globals: globals.browser }, rules }];
