"""The components' colours, in pictures and in maps."""

# Okabe and Ito's seven, and then each time the colour farthest from those before it, also to red-green blind eyes.
PALETTE = (
    "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#332233", "#662200", "#001188",
    "#aadd88", "#3366ee", "#442266", "#dd0044", "#5599ff", "#44ddaa", "#884477", "#66ddee", "#ccdd66", "#226633",
)  # fmt: skip
