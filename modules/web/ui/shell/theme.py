"""Gradio's controls in Longtalk's colours. The colours themselves are in base.css."""

from gradio.themes import Base

COLOURS = {
    "body_background_fill": "var(--page)",
    "body_text_color": "var(--ink)",
    "body_text_color_subdued": "var(--muted)",
    "background_fill_primary": "var(--card)",
    "background_fill_secondary": "var(--well)",
    "border_color_primary": "var(--line)",
    "block_background_fill": "transparent",
    "block_title_text_color": "var(--ink)",
    "block_info_text_color": "var(--muted)",
    "input_background_fill": "var(--page)",
    "input_border_color": "var(--line)",
    "input_border_color_focus": "var(--accent)",
    "slider_color": "var(--accent)",
    "checkbox_background_color_selected": "var(--accent)",
    "checkbox_label_background_fill": "var(--page)",
    "checkbox_label_background_fill_selected": "var(--accent-soft)",
    "button_primary_background_fill": "var(--accent)",
    "button_primary_background_fill_hover": "var(--accent-strong)",
    "button_primary_text_color": "var(--on-accent)",
    "button_secondary_background_fill": "var(--well)",
    "button_secondary_background_fill_hover": "var(--line)",
    "button_secondary_text_color": "var(--ink)",
}


def theme() -> Base:
    base = Base(
        primary_hue="teal",
        neutral_hue="stone",
        font=["Inter", "system-ui", "sans-serif"],
        font_mono=["ui-monospace", "Consolas", "monospace"],
    )
    return base.set(
        **COLOURS,
        **{f"{name}_dark": value for name, value in COLOURS.items()},
        color_accent="var(--accent)",
        block_border_width="0",
        block_padding="0",
        block_radius="0",
        block_title_text_weight="500",
        input_border_width="1px",
        input_radius="10px",
        button_large_radius="10px",
        button_large_text_size="14px",
        button_medium_radius="10px",
    )
