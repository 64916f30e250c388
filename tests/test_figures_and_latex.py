"""Users' names stay legible text outside the tables too."""

from xml.etree import ElementTree

from experiments.common import to_latex
from urbanshift_jax.report import figures


def test_a_figure_keeps_names_in_any_script_as_text():
    picture, (axes,) = figures.figure()
    axes.set_title(figures.plain("서울 北京 <$a$>\x07"))
    texts = ElementTree.fromstring(figures.to_svg(picture)).iter("{http://www.w3.org/2000/svg}text")
    assert "서울 北京 <$a$> " in [text.text for text in texts]


def test_latex_gets_every_sign_as_text():
    table = to_latex(["a_b"], [["[x] < 5% & \\y"], ["1 ± 2"]])
    assert "a\\_b \\\\\n" in table
    assert "\n{[}x] \\textless{} 5\\% \\& \\textbackslash{}y \\\\\n1 $\\pm$ 2 \\\\\n" in table
